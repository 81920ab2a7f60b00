"""A harness folder as a value: relative paths to file contents, with no links."""

import os
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from metaharness.errors import UserError

MAX_FILES = 2000
MAX_BYTES = 20 * 1024**2
_LEFT_OUT = {".git", ".metaharness", ".venv", ".env", ".DS_Store", "__pycache__", "metaharness.toml"}


class File(NamedTuple):
    data: bytes
    executable: bool = False


Tree = dict[str, File]


def path_problem(path: str) -> str | None:
    """Why a path may not be part of a harness, if it may not."""
    parts = path.split("/")
    if any(part in ("", ".", "..") for part in parts) or "\\" in path:
        return f"{path!r} is not a plain relative path"
    if any(part.casefold().rstrip(". ") == ".git" for part in parts):
        return f"{path!r} is inside a .git folder"
    if any(unicodedata.category(character).startswith("C") for character in path):
        return f"{path!r} has a control character in its name"
    if len(path.encode()) > 240 or len(parts) > 20:
        return f"{path[:60]!r}... is too long a path"
    return None


def read_tree(folder: Path, private: Collection[Path] = ()) -> Tree:
    """Read a user's folder, leaving out `private` files, secrets and tools' own state."""
    if not folder.is_dir():
        raise UserError(
            "is a file" if folder.exists() else "no such folder", "Name a folder that holds harness.py.", where=folder
        )
    hidden = {path.resolve() for path in private}
    tree: Tree = {}
    total = 0
    for path in _walk(folder):
        if path.resolve() in hidden:
            continue
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() or not path.is_file():
            raise UserError("is a link or a special file", "Put a plain copy in its place.", where=path)
        if problem := path_problem(name):
            raise UserError(problem, "Rename it.", where=folder)
        total += path.stat().st_size
        if total > MAX_BYTES or len(tree) >= MAX_FILES:
            limits = f"holds more than {MAX_FILES} files or {MAX_BYTES >> 20} MB"
            raise UserError(limits, "Keep only the harness's own files there.", where=folder)
        tree[name] = File(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return tree


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name in _LEFT_OUT or path.name.startswith(".env."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)
        else:
            yield path


def make_folder(folder: Path) -> None:
    """Make a folder that a sandbox's user can enter, whatever the umask."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def open_to_all(folder: Path) -> None:
    """Let a sandbox's user read a folder again, after it was copied under a strict umask."""
    if folder.stat().st_mode & 0o005 != 0o005:
        for path in [*folder.rglob("*"), folder]:
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


def write_tree(tree: Tree, folder: Path) -> None:
    make_folder(folder)
    for name, file in tree.items():
        path = folder / name
        make_folder(path.parent)
        path.write_bytes(file.data)
        path.chmod(0o755 if file.executable else 0o644)


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part of either."""
    make_folder(path.parent)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".writing-")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.chmod(0o644)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A scratch folder whose contents move into `destination` once the block succeeds, replacing nothing."""
    destination = destination.absolute()
    anchor = next(path for path in (destination, *destination.parents) if path.exists())
    if not anchor.is_dir():
        raise UserError("is a file, not a folder", "Name a new or empty folder.", where=anchor)
    scratch = Path(tempfile.mkdtemp(dir=anchor, prefix=".writing-"))
    try:
        yield scratch
        entries = sorted(scratch.iterdir())
        for entry in entries:
            if os.path.lexists(destination / entry.name):
                raise UserError("already exists", "Name a new or empty folder.", where=destination / entry.name)
        make_folder(destination)
        for entry in entries:
            entry.rename(destination / entry.name)
    finally:
        shutil.rmtree(scratch)
