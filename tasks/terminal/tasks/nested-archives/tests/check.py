import hashlib
from pathlib import Path

got = Path("ledger.txt").read_bytes()
seal = hashlib.sha256(b"ledger 1").hexdigest()[:16]
assert got == f"status: final\nseal: {seal}\n".encode(), f"ledger.txt is not the final ledger: {got[:80]!r}"
