import subprocess
import tempfile
from pathlib import Path

logs = ["a.log", "web/a.log", "old runs/day  1.log", "x.log/.inner.log"]
for source, dest, wanted in [("my logs", "out/new copy", logs), ("{}/in/", "{}/out", logs), ("in", "out", [])]:
    root = Path(tempfile.mkdtemp())
    source, dest = source.format(root), dest.format(root)
    for name in [*wanted, "notes.txt", "web/catalog", "../stray.log"]:
        (root / source / name).parent.mkdir(parents=True, exist_ok=True)
        (root / source / name).write_text(name)
    command = ["bash", "/app/collect.sh", source, dest]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=10)
    got = {str(path.relative_to(root / dest)): path.read_text() for path in (root / dest).rglob("*") if path.is_file()}
    assert got == {name: name for name in wanted}, f"from {source!r} to {dest!r} it copied {sorted(got)}, not {wanted}"
    assert done.stdout.strip() == f"copied {len(wanted)}", f"after {len(wanted)} files it printed {done.stdout!r}"
    assert all((root / source / name).exists() for name in wanted), "it moved the files instead of copying them"
