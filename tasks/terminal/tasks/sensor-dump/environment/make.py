from pathlib import Path

Path("sample.bin").write_bytes(bytes.fromhex("42 01 0004 0007 0866 75  02 0002 6f6b da  01 0004 0008 0190 99"))
