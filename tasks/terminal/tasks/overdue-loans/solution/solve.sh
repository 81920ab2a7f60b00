#!/bin/bash
cd /app || exit
python3 - > overdue.txt <<'EOF'
import sqlite3

for row in sqlite3.connect("library.db").execute("""
    SELECT email, count(*) FROM loans JOIN members ON member = id
    WHERE due < '2025-06-15' AND (returned IS NULL OR date(returned) > '2025-06-15') GROUP BY id ORDER BY email"""):
    print(*row)
EOF
