from pathlib import Path

got = [line.split() for line in Path("overdue.txt").read_text().strip().splitlines()]
expected = [["eva@example.org", "1"], ["kim@example.org", "1"], ["lee@example.org", "2"]]
assert got == expected, f"overdue.txt has the wrong members, counts or order: {got}"
