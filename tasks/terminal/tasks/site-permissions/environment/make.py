from pathlib import Path

scripts = ["bin/deploy", "bin/old jobs/sync.sh", "private/keys/rotate.sh"]
for name in [*scripts, "index.html", ".htaccess", "bin/settings.sh", "private/users.txt", "private-tour.html"]:
    path = Path("site", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(("#!/bin/sh\n" if name in scripts else "") + f"# {name}\n")
    path.chmod(0o666 if name in scripts else 0o777)
for path in Path("site").glob("**/"):
    path.chmod(0o777)
