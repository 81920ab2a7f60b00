from pathlib import Path

got = Path("count.txt").read_text().strip()
assert got == "6", f"count.txt holds {got!r}, which is not the number of lines at level ERROR"
