from pathlib import Path

expected = {
    0o700: ["private", "private/keys"],
    0o600: ["private/users.txt", "private/keys/rotate.sh"],
    0o755: [".", "bin", "bin/old jobs", "bin/deploy", "bin/old jobs/sync.sh"],
    0o644: ["index.html", ".htaccess", "bin/settings.sh", "private-tour.html"],
}
scripts = ["bin/deploy", "bin/old jobs/sync.sh", "private/keys/rotate.sh"]
for mode, names in expected.items():
    for name in names:
        path = Path("site", name)
        got = path.stat().st_mode & 0o7777
        assert got == mode, f"{path} has mode {got:o}, not {mode:o}"
        text = ("#!/bin/sh\n" if name in scripts else "") + f"# {name}\n"
        assert path.is_dir() or path.read_text() == text, f"the contents of {path} changed"
assert len(list(Path("site").rglob("*"))) == 12, "something was added to site"
