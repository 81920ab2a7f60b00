#!/bin/bash
cd /app || exit
python3 - <<'EOF'
import io, tarfile, zipfile

def search(name, data):
    if name.endswith("ledger.txt") and data.startswith(b"status: final\n"):
        open("ledger.txt", "wb").write(data)
    elif tarfile.is_tarfile(io.BytesIO(data)):
        archive = tarfile.open(fileobj=io.BytesIO(data))
        [search(entry.name, archive.extractfile(entry).read()) for entry in archive if entry.isfile()]
    elif zipfile.is_zipfile(io.BytesIO(data)):
        archive = zipfile.ZipFile(io.BytesIO(data))
        [search(member, archive.read(member)) for member in archive.namelist()]

search("backup.zip", open("backup.zip", "rb").read())
EOF
