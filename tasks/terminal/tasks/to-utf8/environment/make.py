from pathlib import Path

Path("letters").mkdir()
Path("letters/a.txt").write_bytes("Grüße aus Köln\n".encode())
Path("letters/b.txt").write_bytes("“Café” costs 3 €\n".encode("cp1252"))
Path("letters/c.txt").write_bytes("\ufeffŁódź, 東京\n".encode("utf-16-le"))
Path("letters/d.txt").write_bytes("\ufeffMañana\n".encode())
Path("letters/e.txt").write_bytes("\ufeffSmørrebrød\n".encode("utf-16-be"))
