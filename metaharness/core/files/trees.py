"""A folder as a value. A `Tree` maps relative paths to file contents, and has no links or empty folders."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from metaharness.core.errors import UserError
from metaharness.core.files.writing import make_folder
from metaharness.core.names import FILE_NAME

MAX_FILES = 2000
MAX_BYTES = 20 * 1024**2
_MAX_PATH_BYTES = 240
_MAX_PATH_PARTS = 20

BUNDLE = "metaharness-bundle"  # The folder that `export` adds to a harness.
_ALWAYS_EXCLUDED = {".git", ".metaharness", ".venv", ".env", ".envrc", ".DS_Store", "__pycache__", FILE_NAME, BUNDLE}
# GitPython raises an error on these spellings of .git, so a proposal that had one would stop the whole search.
_GIT_FOLDER = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)
_EXCLUDE_HINT = "To leave files out of a seed, list them in `exclude` under [harness]."


class File(NamedTuple):
    """The content of a file, and the one permission that git records."""

    data: bytes
    executable: bool = False


Tree = dict[str, File]


def path_problem(path: str) -> str | None:
    """Return why a path may not be part of a harness, or None if it may."""
    if len(path.encode(errors="replace")) > _MAX_PATH_BYTES or path.count("/") >= _MAX_PATH_PARTS:
        return f"{path[:60]!r}... is too long a path"
    parts = path.split("/")
    if "\\" in path or any(part in ("", ".", "..") for part in parts):
        return f"{path!r} is not a plain relative path"
    if any(_GIT_FOLDER.fullmatch(part) for part in parts):
        return f"{path!r} is inside a .git folder"
    if any(unicodedata.category(character).startswith("C") for character in path):
        return f"{path!r} has a control character in its name"
    return None


def is_always_excluded(name: str) -> bool:
    """Say whether a file or folder of this name holds secrets or a tool's own state, and so is in no tree."""
    return name in _ALWAYS_EXCLUDED or name.startswith(".env.")


def walk(folder: Path, skip: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield the files and links below a folder, in a stable order. Links and skipped folders are not entered."""
    for path in sorted(folder.iterdir()):
        if skip(path):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from walk(path, skip)
        else:
            yield path


def read_file(path: Path) -> File:
    return File(path.read_bytes(), executable=bool(path.stat().st_mode & 0o100))


def read_tree(folder: Path, private: Collection[Path] = (), skip: Callable[[Path], bool] = lambda path: False) -> Tree:
    """Read a user's folder, without the `private` paths, those to `skip`, and those that are always excluded.

    A link to something else in the tree, such as from CLAUDE.md to AGENTS.md, becomes a copy of its target. Any other
    link raises UserError, and so does a folder that is over the limits.
    """
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "no such folder"
        raise UserError(problem, "Give the path of a harness's folder.", where=folder)
    folder = folder.resolve()
    private_paths = {path.resolve() for path in private}

    def is_excluded(path: Path) -> bool:
        return is_always_excluded(path.name) or Path(os.path.realpath(path)) in private_paths or skip(path)

    tree: Tree = {}
    links = []
    total_bytes = 0
    for path in walk(folder, is_excluded):
        if path.is_symlink() or not path.is_file():
            links.append(path)
            continue
        name = path.relative_to(folder).as_posix()
        total_bytes += path.stat().st_size
        _check_new_file(folder, name, len(tree) + 1, total_bytes)
        tree[name] = read_file(path)

    plain_files = dict(tree)
    for link in links:
        for name, file in _copies_for_link(link, folder, plain_files).items():
            total_bytes += len(file.data)
            _check_new_file(folder, name, len(tree) + 1, total_bytes)
            tree[name] = file
    return tree


def _check_new_file(folder: Path, name: str, file_count: int, total_bytes: int) -> None:
    """Raise UserError if the name is not allowed, or if the totals that include this file are over the limits."""
    if problem := path_problem(name):
        raise UserError(problem, "Rename it.", where=folder)
    if total_bytes > MAX_BYTES or file_count > MAX_FILES:
        problem = f"holds more than {MAX_FILES} files or {MAX_BYTES >> 20} MB (the limit was passed at {name})"
        raise UserError(problem, f"Keep only what is needed there. {_EXCLUDE_HINT}", where=folder)


def _copies_for_link(link: Path, folder: Path, plain_files: Tree) -> Tree:
    """Return the files that a link points to, under the paths that they have through the link."""
    target = Path(os.path.realpath(link))
    copies = {}
    for name, file in plain_files.items():
        path = folder / name
        if path.is_relative_to(target):
            copy = link / path.relative_to(target)
            copies[copy.relative_to(folder).as_posix()] = file
    if not copies or link.is_relative_to(target):
        raise UserError("is a link or a special file", f"Put a plain copy in its place. {_EXCLUDE_HINT}", where=link)
    return copies


def program_files(project: Path, names: Iterable[str], private: Collection[Path], section: str) -> Tree:
    """Read the files and folders of a program that the project file names under [`section`].

    They keep their paths relative to the project. One that is outside the project gets its last name alone.
    """
    fix = f"Correct `command` or `files` under [{section}]."
    tree: Tree = {}
    for name in names:
        path = project / name
        if not path.exists():
            raise UserError("no such file", fix, where=path)
        resolved = path.resolve()
        is_private = any(resolved.is_relative_to(other.resolve()) for other in private)
        if is_private or ".metaharness" in resolved.parts or not (path.is_file() or path.is_dir()):
            problem = f"belongs to the task or the archive, which the {section}'s program may not see"
            raise UserError(problem, fix, where=path)

        name_in_tree = Path(name).as_posix()
        if path_problem(name_in_tree):
            name_in_tree = resolved.name
        if path.is_dir():
            for inner_name, file in read_tree(path, private).items():
                tree[f"{name_in_tree}/{inner_name}"] = file
        else:
            tree[name_in_tree] = read_file(path)
    return tree


def write_tree(tree: Tree, folder: Path) -> None:
    """Write a tree into a folder, readable by a sandbox's user."""
    make_folder(folder)
    for name, file in tree.items():
        path = folder / name
        make_folder(path.parent)
        path.write_bytes(file.data)
        path.chmod(0o755 if file.executable else 0o644)


def fingerprint(tree: Tree) -> str:
    """Return a 64-bit hash of a tree's paths, permissions and contents."""
    tree_hash = hashlib.sha256()
    for name, file in sorted(tree.items()):
        tree_hash.update(f"{name}\0{file.executable}\0{len(file.data)}\0".encode() + file.data)
    return tree_hash.hexdigest()[:16]


def changed_paths(old: Tree, new: Tree) -> list[str]:
    """Return the paths that were added, removed or changed, sorted."""
    return [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
