from pathlib import Path

got = Path("send.txt").read_text().splitlines()
expected = ["tomas@example.org", "joann@example.com", "priya@example.net", "bo@example.com", "dede@example.org"]
assert sorted(got) == sorted(expected), f"send.txt has the wrong lines: {got}"
assert got == expected, "send.txt is not in the order of signing up"
