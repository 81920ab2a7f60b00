from pathlib import Path

expected = {
    "intro.txt": b"Welcome\n\nRead on.\n",
    "mixed.txt": b"one\ntwo\nthree",
    "old/build output.txt": b"copying 10%\rcopying 100%\ndone\n",
    "start.bat": b"@echo off\r\nserver.exe\r\n",
}
for name, data in expected.items():
    got = Path("docs", name).read_bytes()
    assert got == data, f"docs/{name} is wrong: {got!r}"
