import subprocess

cases = {
    "7\n": 7,
    "100\n9\n20\n": 20,
    "4\n1\n\n3\n2\n": 2.5,
    "-1.5\n-10\n2\n-3": -2.25,
    "5\n5\n5\n9\n1\n": 5,
    "\n": None,
}
for text, expected in cases.items():
    done = subprocess.run(["python3", "median.py"], input=text, capture_output=True, text=True, timeout=10)
    got = done.stdout.strip()
    right = got == "none" if expected is None else got and abs(float(got) - expected) < 1e-9
    assert right, f"for {text!r} it printed {got!r}, with errors {done.stderr[-200:]!r}"
