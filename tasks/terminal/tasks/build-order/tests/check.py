import json
import subprocess
from pathlib import Path

chain = [f"n{number}" for number in range(1500)]
cases = [
    ("top", "top: b a\na: z\nb:\nother: a\n", ["b", "z", "a", "top"]),
    ("top", "top: a c\na: b\n", ["b", "a", "c", "top"]),
    ("top", "top: y\ny: x x\ntop: w y\n", ["w", "x", "y", "top"]),
    ("top", "top: a\np: q\nq: p top\n", ["a", "top"]),
    ("top", "top: a ok\na: b\nb: a\n", ["cycle"]),
    ("solo", "a: b\n", ["solo"]),
    (chain[-1], "".join(f"{name}: {chain[index]}\n" for index, name in enumerate(chain[1:])), chain),
]
failures = []
for target, rules, expected in cases:
    done = subprocess.run(["python3", "order.py", target], input=rules, capture_output=True, text=True, timeout=30)
    if done.stdout.splitlines() != expected:
        failures.append(f"for {target} in {rules[:60]!r} it printed {done.stdout[:60] + done.stderr[-200:]!r}")
rewards = {"reward": int(not failures), "cases_passed": 1 - len(failures) / len(cases)}
Path("/logs/verifier/reward.json").write_text(json.dumps(rewards))
assert not failures, failures[0]
