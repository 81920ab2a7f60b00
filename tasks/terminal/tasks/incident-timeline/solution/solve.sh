#!/bin/bash
cd /app || exit
python3 - <<'EOF' | sort > timeline.txt
from datetime import datetime
from time import gmtime, strftime

def storage(text):
    return datetime.strptime(text + "+0100", "%d/%m/%Y %I:%M:%S %p%z").timestamp()

readers = [("api", 1, lambda text: datetime.fromisoformat(text).timestamp()), ("queue", 1, int), ("storage", 3, storage)]
for name, width, seconds in readers:
    for words in [line.split() for line in open(f"logs/{name}.log") if line[0] != "#"]:
        print(strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(seconds(" ".join(words[:width])))), *words[width:])
EOF
