#!/bin/bash
cd /app || exit
python3 - <<'EOF'
from pathlib import Path

for path in [Path("site"), *Path("site").rglob("*")]:
    if path.parts[:2] == ("site", "private"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    else:
        path.chmod(0o755 if path.is_dir() or path.read_bytes().startswith(b"#!") else 0o644)
EOF
