"""Patterns for paths: those in the project file, and those in git's ignore files."""

import os
import re
from collections.abc import Iterable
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

    @classmethod
    def by_git(cls, folder: Path) -> "Ignored":
        """A folder that is ignored as a whole was named on purpose, so then only its own rules count."""
        repository = repository_of(folder)
        if repository is None:
            return cls(".gitignore", folder)
        ignored = cls(".gitignore", repository)
        personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git/ignore"
        ignored._rules[repository] = _read(personal, repository / ".git/info/exclude", repository / ".gitignore")
        above = [path for path in (folder, *folder.parents) if path != repository and path.is_relative_to(repository)]
        return cls(".gitignore", folder) if any(map(ignored, above)) else ignored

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
