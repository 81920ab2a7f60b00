#!/bin/bash
cd /app || exit
python3 - <<'EOF'
from pathlib import Path

kept = {}
for path in sorted(Path("shared").rglob("*"), key=lambda path: (len(path.parts), str(path))):
    if path.is_file() and kept.setdefault(path.read_bytes(), path) != path:
        path.unlink()
EOF
