from pathlib import Path

got = [line.split() for line in Path("clients.txt").read_text().strip().splitlines()]
expected = [["192.0.2.71", "4"], ["192.0.2.7", "3"], ["192.0.2.14", "2"]]
assert got == expected, f"clients.txt has the wrong addresses, counts or order: {got}"
