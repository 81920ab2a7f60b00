import struct
import subprocess
import tempfile
from pathlib import Path


def record(order, kind, payload, damage=0):
    return struct.pack(order + "BH", kind, len(payload)) + payload + bytes([(sum(payload) + damage) % 256])


path = Path(tempfile.mkdtemp(), "dump.bin")
for mark, order, cut in [(b"B", ">", 0), (b"L", "<", 2), (b"B", ">", 5), (b"L", "<", 7)]:
    cold, bad, warm = (struct.pack(order + "Hh", *pair) for pair in [(40000, -5), (2, 100), (cut, 3100)])
    records = [(1, cold), (9, b"\x01" * 300), (1, bad, 1), (3, b""), (2, bad), (1, warm)]
    path.write_bytes(mark + b"".join(record(order, *each) for each in records) + record(order, 1, bad)[:cut])
    done = subprocess.run(["python3", "decode.py", path], capture_output=True, text=True, timeout=10)
    expected = ["40000 -0.05", f"{cut} 31.00"]
    said = done.stdout + done.stderr[-200:]
    assert done.stdout.splitlines() == expected, f"for a dump marked {mark.decode()} it gave {said!r}, not {expected}"
