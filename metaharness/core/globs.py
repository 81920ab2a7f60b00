"""Patterns for paths: those in the project file, and those in git's ignore files."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec


class Globs:
    """As in .gitignore, but each starts at the folder's top: `*.md` is not `**/*.md`. Raises ValueError."""

    def __init__(self, patterns: Iterable[str]) -> None:
        anchored = []
        for pattern in patterns:
            sign, rest = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
            rest = rest.removeprefix("./").removeprefix("/")
            if rest in ("", ".") or ".." in rest.split("/") or "\\" in rest or re.search(r"\{.*,.*\}", rest):
                raise ValueError(f'{pattern!r} is not a pattern such as "AGENTS.md", "skills/" or "**/*.py"')
            anchored.append(f"{sign}/{rest}")
        self._spec = GitIgnoreSpec.from_lines(anchored)

    def __contains__(self, path: str) -> bool:
        """A folder's path ends in a slash."""
        return self._spec.match_file(path)


def repository_of(folder: Path) -> Path | None:
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)


class Ignored:
    """What the ignore files called `name`, in `top` and below it, say of a path."""

    def __init__(self, name: str, top: Path) -> None:
        self._name = name
        self._top = top
        self._rules: dict[Path, GitIgnoreSpec] = {}

    def __call__(self, path: Path) -> bool:
        """The caller does not descend into a folder that is ignored."""
        slash = "/" if path.is_dir() and not path.is_symlink() else ""
        for folder in path.parents:
            if folder not in self._rules:
                self._rules[folder] = _read(folder / self._name)
            verdict = self._rules[folder].check_file(path.relative_to(folder).as_posix() + slash).include
            if verdict is not None or folder == self._top:
                return bool(verdict)
        return False


def _git(folder: Path, *arguments: str) -> list[str] | None:
    """None if git is not installed, or fails."""
    variables = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG)", name)}
    with suppress(OSError, subprocess.CalledProcessError):
        done = subprocess.run(["git", *arguments], cwd=folder, env=variables, capture_output=True, check=True)
        return os.fsdecode(done.stdout).split("\0")
    return None


def ignored_by_git(top: Path) -> Callable[[Path], bool]:
    """Git itself is asked where it can be. A `top` that it ignores as a whole was named on purpose."""
    written = Ignored(".gitignore", top)

    @cache
    def listed(repository: Path) -> set[Path] | None:
        names = _git(repository, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        paths = {repository / name for name in names or [] if name}
        return None if names is None or paths.intersection((top, *top.parents)) else paths

    def ignored(path: Path) -> bool:
        repository = repository_of(path.parent)  # a submodule has rules of its own
        paths = listed(repository) if repository else None
        return written(path) if paths is None else path in paths

    return ignored


def _read(*paths: Path) -> GitIgnoreSpec:
    lines = (line for p in paths if p.is_file() for line in p.read_text("utf-8-sig", errors="replace").splitlines())
    return GitIgnoreSpec.from_lines(filter(_is_valid, lines))


def _is_valid(line: str) -> bool:
    """Git passes over a pattern that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
