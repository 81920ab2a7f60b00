#!/bin/bash
cd /app || exit
cat > due.py <<'EOF'
import datetime, sys

holidays = {line.split()[0] for line in open("/app/holidays.txt")}
day, count = datetime.date.fromisoformat(sys.argv[1]), int(sys.argv[2])
step = datetime.timedelta(-1 if count < 0 else 1)
for _ in range(abs(count) or 1):
    day += step * bool(count)
    while day.weekday() > 4 or {str(day), str(day)[5:]} & holidays:
        day += step
print(day)
EOF
