import json
import subprocess
from pathlib import Path

cases = {
    "al,10,2.00\nbo,9,2.00\n": "al 22.99\nbo 22.99",
    "al,1,1.005\nbo,1,0.125\ncy,10,0.145\n": "al 6.00\nbo 5.12\ncy 6.30",
    "al,2,25.00\nbo,1,49.99\ncy,10,5.50\n": "al 50.00\nbo 54.98\ncy 54.49",
    "al,1,0.334\nal,1,0.334\nal,1,0.334\n": "al 5.98",
    "zed,1,30\nal,1,1\nzed,1,30\n": "zed 60.00\nal 5.99",
}
failures = []
for text, expected in cases.items():
    done = subprocess.run(["python3", "invoice.py"], input=text, capture_output=True, text=True, timeout=10)
    if done.stdout.strip() != expected:
        failures.append(f"for {text!r} it printed {done.stdout + done.stderr[-200:]!r}, not {expected!r}")
rewards = {"reward": int(not failures), "cases_passed": 1 - len(failures) / len(cases)}
Path("/logs/verifier/reward.json").write_text(json.dumps(rewards))
assert not failures, failures[0]
