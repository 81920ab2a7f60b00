"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATHS = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
PAGES = {path.name: path.read_text() for path in PATHS}
assert len(PAGES) == len(PATHS), "tests find a page by its file name, so each needs its own"


def blocks(page, language):
    """Return the page's code blocks in that language."""
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S)


def write_files(project, page):
    """Write each Python block that names its file in a first-line comment."""
    for block in blocks(page, "python"):
        if name := re.match(r"# (\S+\.py)\n", block):
            project.write(name[1], block)
