"""Access to the files that ship with the package, the user's cache folder, and environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from metaharness.core.text import escape_controls, escape_markdown

if TYPE_CHECKING:
    from jinja2 import Template

PACKAGE = Path(__file__).resolve().parents[1]


def bundled(folder: Literal["tasks", "baselines", "archive"]) -> Path:
    """Return a bundled folder. A wheel carries these inside the package, and a checkout has them beside it."""
    installed = PACKAGE / "bundled" / folder
    return installed if installed.is_dir() else PACKAGE.parent / folder


@cache
def template(name: str) -> "Template":
    """Return a template from `templates/`. An undefined variable is an error, and values in HTML are escaped."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(PACKAGE / "templates"),
        undefined=StrictUndefined,
        autoescape=lambda name: bool(name and name.endswith(".html")),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(printable=escape_controls, markdown=escape_markdown)
    return environment.get_template(name)


def cache_folder(name: str) -> Path:
    """Return a folder for files that can be made again. All of a user's projects share it."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(cache_home, "metaharness", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def without_variables(prefix: str) -> Iterator[None]:
    """Hide environment variables from a library that offers no other way to ignore them."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefix)}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """Set a variable that a library reads as it loads, without leaving it in the caller's environment."""
    was_unset = name not in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if was_unset:
            del os.environ[name]
