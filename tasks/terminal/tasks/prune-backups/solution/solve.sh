#!/bin/bash
cd /app || exit
cat > prune.py <<'EOF'
import contextlib, datetime, pathlib, sys

backups = {}
for path in pathlib.Path(sys.argv[1]).glob("db-????-??-??.bak"):
    with contextlib.suppress(ValueError):
        backups[datetime.date.fromisoformat(path.name[3:13])] = path
keep = set()
for period in (lambda day: day, lambda day: day.isocalendar()[:2], lambda day: (day.year, day.month)):
    keep.update(sorted({period(day): day for day in sorted(backups)}.values())[-3:])
for day in backups.keys() - keep:
    backups[day].unlink()
EOF
