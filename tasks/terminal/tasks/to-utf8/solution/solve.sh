#!/bin/bash
cd /app || exit
python3 - <<'EOF'
from pathlib import Path

for path in Path("letters").iterdir():
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252")
    path.write_bytes(text.encode())
EOF
