import subprocess
import tempfile
from pathlib import Path

others = ["README", "db-2025-02-30.bak", "db-2020-01-01.bak.part", "old-db-2020-01-02.bak", "db-2020-1-3.bak"]
cases = [  # the dates to keep, and those to delete
    (
        "2025-01-05 2025-01-04 2025-01-03 2024-12-31 2024-12-29 2024-12-15 2024-10-02",
        "2024-12-30 2024-12-23 2024-09-30",
    ),
    (
        "2025-01-03 2025-01-02 2025-01-01 2024-12-31 2024-12-22 2024-12-10 2024-01-20",
        "2024-12-30 2024-01-19 2023-12-01",
    ),
    ("2025-03-12 2025-03-11 2025-03-10 2025-03-09 2024-03-13", "2025-03-03 2024-03-12"),
    ("", ""),
]
for case in cases:
    keep, delete = ([f"db-{day}.bak" for day in days.split()] for days in case)
    folder = Path(tempfile.mkdtemp())
    for name in keep + delete + others:
        (folder / name).write_text(name)
    done = subprocess.run(["python3", "prune.py", folder], capture_output=True, text=True, timeout=10)
    wrong = {path.name for path in folder.iterdir()} ^ {*keep, *others}
    assert not wrong, f"wrongly kept or deleted: {sorted(wrong)}, with errors {done.stderr[-200:]!r}"
