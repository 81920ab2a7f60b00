from pathlib import Path

expected = {
    "report.txt": "revenue rose by 4%\n",
    "archive/report.txt": "revenue rose by 7%\n",
    "mail/sent items.txt": "budget, hiring\n",
    "team/agenda.txt": "budget,  hiring\n",
}
got = {str(path.relative_to("shared")): path.read_text() for path in Path("shared").rglob("*") if path.is_file()}
assert got.keys() == expected.keys(), f"the wrong files are left: {sorted(got)}"
assert got == expected, "a file's contents changed"
