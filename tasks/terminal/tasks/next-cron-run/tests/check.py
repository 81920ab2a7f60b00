import json
import subprocess
from pathlib import Path

cases = [
    ("*/20 * * * *", "2025-12-31 23:40", "2026-01-01 00:00"),
    ("5-50/15,58 8 * * *", "2025-06-10 08:21", "2025-06-10 08:35"),
    ("30 6 * * 5-7", "2025-06-14 07:00", "2025-06-15 06:30"),
    ("0 0 * * 0", "2025-06-10 12:00", "2025-06-15 00:00"),
    ("0 12 20 * 1", "2025-06-10 12:00", "2025-06-16 12:00"),
    ("0 12 20 * 1", "2025-06-17 12:00", "2025-06-20 12:00"),
    ("0 0 */10 */3 *", "2025-04-21 00:00", "2025-07-01 00:00"),
    ("59 23 29 2 *", "2027-03-01 00:00", "2028-02-29 23:59"),
]
failures = []
for schedule, start, expected in cases:
    done = subprocess.run(["python3", "next.py", schedule, start], capture_output=True, text=True, timeout=60)
    if done.stdout.strip() != expected:
        failures.append(f"{schedule!r} after {start} gave {done.stdout + done.stderr[-200:]!r}, not {expected}")
rewards = {"reward": int(not failures), "cases_passed": 1 - len(failures) / len(cases)}
Path("/logs/verifier/reward.json").write_text(json.dumps(rewards))
assert not failures, failures[0]
