import csv
import io
import subprocess

cases = [
    (["c", "a"], "a,b,c\n1,2,3\n4,5,\n", [["c", "a"], ["3", "1"], ["", "4"]]),
    (["full name"], 'id,full name\n1,"Li, ""Al""\nJr"\n', [["full name"], ['Li, "Al"\nJr']]),
    (["-d", ";", "y", "x"], 'x;y\n1,5;"a;b"\n', [["y", "x"], ["a;b", "1,5"]]),
    (["b"], "a,b\n", [["b"]]),
    (["a", "weight"], "a,b\n1,2\n", []),
]
for arguments, text, expected in cases:
    done = subprocess.run(["python3", "pick.py", *arguments], input=text, capture_output=True, text=True, timeout=10)
    got = list(csv.reader(io.StringIO(done.stdout), delimiter=";" if "-d" in arguments else ","))
    assert got == expected, f"for {arguments} and {text!r} it printed {done.stdout + done.stderr[-200:]!r}"
    assert done.returncode == (0 if expected else 2), f"for {arguments} it exited with status {done.returncode}"
    assert expected or "weight" in done.stderr, "standard error does not name the missing column"
