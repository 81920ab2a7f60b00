from pathlib import Path

for name in ["static/main.css", "static/img/logo.svg", "static/logo.svg", "pages/blog/first.html"]:
    Path("site", name).parent.mkdir(parents=True, exist_ok=True)
    Path("site", name).write_text(name)
Path("site/pages/style.css").symlink_to("../assets/main.css")
Path("site/pages/blog/my logo.svg").symlink_to("/app/site/assets/img/logo.svg")
Path("site/pages/blog/menu.js").symlink_to("../../assets/menu.js")
Path("site/pages/index.html").symlink_to("/app/site/pages/blog/first.html")
