#!/bin/bash
cd /app || exit
cat > next.py <<'EOF'
import datetime, sys

def values(field, whole):
    for span, _, step in (part.partition("/") for part in field.split(",")):
        ends = span.replace("*", whole).split("-")
        yield from range(int(ends[0]), int(ends[-1]) + 1, int(step or 1))

fields, time = sys.argv[1].split(), datetime.datetime.fromisoformat(sys.argv[2])
minutes, hours, days, months, weekdays = map(set, map(values, fields, ["0-59", "0-23", "1-31", "1-12", "0-7"]))
combine = all if "*" in (fields[2], fields[4]) else any
while time := time + datetime.timedelta(minutes=1):
    if time.minute in minutes and time.hour in hours and time.month in months:
        if combine([time.day in days, {time.isoweekday(), time.isoweekday() % 7} & weekdays]):
            break
print(f"{time:%Y-%m-%d %H:%M}")
EOF
