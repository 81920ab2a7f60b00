#!/bin/bash
cd /app || exit
cat > pick.py <<'EOF'
import argparse, csv, sys

parser = argparse.ArgumentParser()
parser.add_argument("-d", default=",")
parser.add_argument("columns", nargs="+")
options = parser.parse_args()
rows = list(csv.reader(sys.stdin, delimiter=options.d))
if missing := [name for name in options.columns if name not in rows[0]]:
    parser.error(f"no such column: {missing}")
csv.writer(sys.stdout, delimiter=options.d).writerows([row[rows[0].index(n)] for n in options.columns] for row in rows)
EOF
