import sqlite3

expected = {
    "customers": [(1, "ida@example.com", "501"), (2, "max@example.com", "201"), (7, "uma@example.com", None)],
    "orders": [(1, 1, "lamp"), (2, 2, "rug"), (3, 7, "vase"), (4, 1, "mug")],
    "gifts": [(1, 1, 2), (2, 7, 1)],
}
for table, rows in expected.items():
    got = sqlite3.connect("shop.db").execute(f"SELECT * FROM {table} ORDER BY id").fetchall()
    assert got == rows, f"the table {table} is wrong: {got}"
