import csv
from pathlib import Path

got = list(csv.reader(Path("sales.csv").read_text().strip().splitlines()))
assert [row[:1] for row in got] == [["region"], ["east"], ["north"], ["west"]], f"wrong rows or order: {got}"
assert [row[1:] for row in got] == [["total"], ["1212.75"], ["0.00"], ["76.90"]], f"wrong totals: {got}"
