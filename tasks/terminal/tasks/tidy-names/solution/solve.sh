#!/bin/bash
cd /app || exit
python3 - <<'EOF'
from pathlib import Path

for path in list(Path("inbox").rglob("*")):
    if path.is_file():
        path.rename(path.with_name(path.name.lower().replace(" ", "_")))
EOF
