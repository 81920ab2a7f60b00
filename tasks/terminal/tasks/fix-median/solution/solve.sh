#!/bin/bash
cd /app || exit
cat > median.py <<'EOF'
import statistics, sys

values = [float(line) for line in sys.stdin if line.strip()]
print(statistics.median(values) if values else "none")
EOF
