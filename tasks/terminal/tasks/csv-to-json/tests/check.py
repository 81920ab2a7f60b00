import json
from pathlib import Path

expected = [
    {"name": "Nuts, Bolts & Co", "postcode": "02139", "staff": 12, "note": None},
    {"name": "Corner Books", "postcode": "10001", "staff": 0, "note": 'the "old" shop'},
    {"name": "Fern Cafe", "postcode": "00501", "staff": None, "note": "closed on Monday\nopen late on Friday"},
    {"name": "Kite Loft", "postcode": None, "staff": 3, "note": "seasonal"},
]
got = json.loads(Path("shops.json").read_text())
assert isinstance(got, list) and len(got) == len(expected), "shops.json is not an array of one object for each row"
for index, row in enumerate(got):
    assert row == expected[index], f"object {index + 1} is wrong: {row}"
