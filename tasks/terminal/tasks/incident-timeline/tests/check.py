from pathlib import Path

expected = [
    "2025-02-01T23:31:15Z disk 2 failed",
    "2025-02-01T23:40:00Z latency is rising",
    "2025-02-01T23:45:00Z backlog over 1000",
    "2025-02-02T00:02:00Z spare disk online",
    "2025-02-02T00:10:00Z backlog cleared",
    "2025-02-02T00:20:30Z latency is back to normal",
    "2025-02-03T11:05:00Z disk 2 replaced",
]
got = Path("timeline.txt").read_text().strip().splitlines()
assert set(got) <= set(expected), f"these lines are wrong: {sorted(set(got) - set(expected))}"
assert got == expected, "events are missing, repeated or out of order"
