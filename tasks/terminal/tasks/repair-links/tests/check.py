import os
from pathlib import Path

pages = Path("/app/site/pages")
for name, target in {"style.css": "static/main.css", "blog/my logo.svg": "static/img/logo.svg"}.items():
    link = pages / name
    assert link.is_symlink() and not link.readlink().is_absolute(), f"{link} is not a relative link"
    assert link.resolve() == pages.parent / target, f"{link} leads to {link.resolve()}"
for name in ["static/main.css", "static/img/logo.svg", "static/logo.svg", "pages/blog/first.html"]:
    assert Path("site", name).read_text() == name, f"site/{name} changed"
assert not os.path.lexists(pages / "blog/menu.js"), "a link to a file that no longer exists is still there"
assert (pages / "index.html").readlink() == pages / "blog/first.html", "a working link was changed"
assert not os.path.lexists("site/assets"), "site/assets is back"
