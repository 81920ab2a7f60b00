from pathlib import Path

texts = {"a": "Grüße aus Köln", "b": "“Café” costs 3 €", "c": "Łódź, 東京", "d": "Mañana", "e": "Smørrebrød"}
for name, text in texts.items():
    got = Path(f"letters/{name}.txt").read_bytes()
    assert got == f"{text}\n".encode(), f"letters/{name}.txt is not its text in plain UTF-8: {got!r}"
