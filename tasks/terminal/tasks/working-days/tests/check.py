import subprocess

cases = [
    ("2025-03-07", "1", "2025-03-10"),
    ("2025-04-17", "1", "2025-04-22"),
    ("2025-04-22", "-2", "2025-04-16"),
    ("2025-04-19", "0", "2025-04-22"),
    ("2025-05-05", "0", "2025-05-05"),
    ("2025-03-08", "1", "2025-03-10"),
    ("2030-12-24", "5", "2031-01-02"),
    ("2028-02-28", "2", "2028-03-01"),
    ("2026-04-20", "1", "2026-04-21"),
]
for start, count, expected in cases:
    done = subprocess.run(["python3", "due.py", start, count], capture_output=True, text=True, timeout=10)
    assert done.stdout.strip() == expected, f"{start} {count} gave {done.stdout + done.stderr[-200:]!r}, not {expected}"
