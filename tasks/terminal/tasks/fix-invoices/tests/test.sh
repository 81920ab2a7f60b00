#!/bin/bash
mkdir -p /logs/verifier
echo '{"reward": 0, "cases_passed": 0}' > /logs/verifier/reward.json
cd /app && python3 -I /tests/check.py 2>&1 | tail -n 1
