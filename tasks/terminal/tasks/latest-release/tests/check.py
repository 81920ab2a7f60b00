from pathlib import Path

got = Path("latest.txt").read_text().strip()
assert got == "v2.10.11", f"latest.txt holds {got!r}, which is not the highest stable release"
