import tarfile
from pathlib import PurePosixPath

files = {"VERSION": "1.4.2", "bin/widget": "echo widget", "lib/cache.txt": "how to cache", "lib/page.tmpl": "template"}
with tarfile.open("release.tar.gz", "r:gz") as archive:
    entries = {str(PurePosixPath(entry.name)): entry for entry in archive}
    got = entries.keys() - {".", "widget-1.4.2", "widget-1.4.2/bin", "widget-1.4.2/lib"}
    assert got == {f"widget-1.4.2/{name}" for name in files}, f"the archive holds {sorted(got)}"
    assert all(entry.uid == entry.gid == 1000 for entry in entries.values()), "an entry has the wrong user or group id"
    for name, text in files.items():
        entry = entries[f"widget-1.4.2/{name}"]
        assert archive.extractfile(entry).read().decode() == text + "\n", f"{name} has the wrong contents"
        assert entry.mode == (0o755 if name.startswith("bin/") else 0o644), f"{name} has mode {entry.mode:o}"
