#!/bin/bash
cd /app || exit
python3 - <<'EOF'
import tarfile

def prepare(entry):
    entry.uid = entry.gid = 1000
    entry.mode = 0o755 if entry.isdir() or "/bin/" in entry.name else 0o644
    return None if entry.name.endswith("/cache" if entry.isdir() else ".tmp") else entry

with tarfile.open("release.tar.gz", "w:gz") as archive:
    archive.add("project", "widget-" + open("project/VERSION").read().strip(), filter=prepare)
EOF
