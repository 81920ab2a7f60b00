import hashlib
import shutil
from pathlib import Path

layers = [("xztar", "scan.pdf", "void"), ("zip", "q3.tar", "final"), ("bztar", "old.zip", "final?")]
inner = None
for number, (form, name, status) in enumerate([*layers, ("zip", "backup.zip", "draft")]):
    folder = Path("layer/books")
    folder.mkdir(parents=True)
    seal = hashlib.sha256(f"ledger {number}".encode()).hexdigest()[:16]
    (folder / "ledger.txt").write_text(f"status: {status}\nseal: {seal}\n")
    if inner:
        inner.rename(folder / inner.name)
    inner = Path(shutil.make_archive("packed", form, "layer")).rename(name)
    shutil.rmtree("layer")
