#!/bin/bash
cd /app || exit
python3 - > shops.json <<'EOF'
import csv, json

rows = [{key: value or None for key, value in row.items()} for row in csv.DictReader(open("shops.csv", newline=""))]
print(json.dumps([{**row, "staff": row["staff"] and int(row["staff"])} for row in rows]))
EOF
