from pathlib import Path

expected = {
    "app.conf": "database = 10.0.2.8:5432\ncache = 10.0.1.50:6379\nbuild = 10-0-1-5\n",
    "jobs/nightly.conf": "source = 10.0.2.8\nallow = 10.0.2.8,110.0.1.5,10.0.2.8\n",
    "history.txt": "2023: the database was set up on 10.0.1.5\n",
}
for name, text in expected.items():
    got = Path("etc", name).read_text()
    assert got == text, f"etc/{name} is wrong: {got!r}"
