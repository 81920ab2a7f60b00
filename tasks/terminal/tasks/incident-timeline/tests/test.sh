#!/bin/bash
set -o pipefail
mkdir -p /logs/verifier
echo 0 > /logs/verifier/reward.txt
cd /app && python3 -I /tests/check.py 2>&1 | tail -n 1 && echo 1 > /logs/verifier/reward.txt
