"""A harness folder as a value: relative paths to file contents, with no links."""

import hashlib
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from metaharness.core.errors import UserError

MAX_FILES = 2000
_OPEN_AT_ONCE = 32
MAX_BYTES = 20 * 1024**2
BUNDLE = "metaharness-bundle"  # what an export adds to a harness
_LEFT_OUT = {".git", ".metaharness", ".venv", ".env", ".envrc", ".DS_Store", "__pycache__", "metaharness.toml", BUNDLE}
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)  # all that Windows, and so git, takes for .git
_EXCLUDE = "Of a seed, `exclude` under [harness] leaves out more."


class File(NamedTuple):
    data: bytes
    executable: bool = False


Tree = dict[str, File]


def path_problem(path: str) -> str | None:
    """Why a path may not be part of a harness, if it may not."""
    parts = path[:241].split("/")
    if len(path.encode(errors="replace")) > 240 or len(parts) > 20:
        return f"{path[:60]!r}... is too long a path"
    if any(part in ("", ".", "..") for part in parts) or "\\" in path:
        return f"{path!r} is not a plain relative path"
    if any(map(_GIT.fullmatch, parts)):
        return f"{path!r} is inside a .git folder"
    if any(unicodedata.category(character).startswith("C") for character in path):
        return f"{path!r} has a control character in its name"
    return None


def read_tree(folder: Path, private: Collection[Path] = (), skip: Callable[[Path], bool] = lambda path: False) -> Tree:
    """Read a user's folder, leaving out `private` paths, secrets and tools' own state.

    A link to something else in the tree, as from CLAUDE.md to AGENTS.md, becomes a copy of that.
    """
    if not folder.is_dir():
        raise UserError("is a file" if folder.exists() else "no such folder", "Name a harness's folder.", where=folder)
    folder, hidden = folder.resolve(), {path.resolve() for path in private}
    tree: Tree = {}
    links, total = [], 0

    def add(name: str, size: int, read: Callable[[], File]) -> None:
        nonlocal total
        if problem := path_problem(name):
            raise UserError(problem, "Rename it.", where=folder)
        total += size
        if total > MAX_BYTES or len(tree) >= MAX_FILES:
            limits = f"holds more than {MAX_FILES} files or {MAX_BYTES >> 20} MB, by the time that {name} is reached"
            raise UserError(limits, f"Keep only what is needed there. {_EXCLUDE}", where=folder)
        tree[name] = read()

    for path in walk(
        folder, lambda path: is_left_out(path.name) or Path(os.path.realpath(path)) in hidden or skip(path)
    ):
        if path.is_symlink() or not path.is_file():
            links.append(path)
        else:
            add(path.relative_to(folder).as_posix(), path.stat().st_size, partial(read_file, path))
    plain = dict(tree)
    for link in links:
        target = Path(os.path.realpath(link))
        copies = {
            link / (folder / n).relative_to(target): f for n, f in plain.items() if (folder / n).is_relative_to(target)
        }
        if not copies or link.is_relative_to(target):
            raise UserError("is a link or a special file", f"Put a plain copy in its place. {_EXCLUDE}", where=link)
        for path, file in copies.items():
            add(path.relative_to(folder).as_posix(), len(file.data), partial(File, *file))
    return tree


def read_file(path: Path) -> File:
    return File(path.read_bytes(), bool(path.stat().st_mode & 0o100))


def is_left_out(name: str) -> bool:
    return name in _LEFT_OUT or name.startswith(".env.")


def walk(folder: Path, skip: Callable[[Path], bool]) -> Iterator[Path]:
    """All that is not a real folder, in a stable order."""
    for path in sorted(folder.iterdir()):
        if skip(path):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from walk(path, skip)
        else:
            yield path


def fingerprint(tree: Tree) -> str:
    whole = hashlib.sha256()
    for name, file in sorted(tree.items()):
        whole.update(f"{name}\0{file.executable}\0{len(file.data)}\0".encode() + file.data)
    return whole.hexdigest()[:16]


def program_files(project: Path, names: Iterable[str], private: Collection[Path], section: str) -> Tree:
    """A program's own files and folders, at the same relative paths."""
    tree: Tree = {}
    for name in names:
        path = project / name
        inside = Path(name).as_posix() if path_problem(Path(name).as_posix()) is None else path.resolve().name
        sealed = ".metaharness" in path.resolve().parts or any(
            path.resolve().is_relative_to(p.resolve()) for p in private
        )
        if sealed or not (path.is_file() or path.is_dir()):
            problem = f"belongs to the task or the archive, which the {section}'s program may not see"
            fix = f"Correct `command` or `files` under [{section}]."
            raise UserError(problem if path.exists() else "no such file", fix, where=path)
        if path.is_dir():
            tree |= {f"{inside}/{inner}": file for inner, file in read_tree(path, private).items()}
        else:
            tree[inside] = read_file(path)
    return tree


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
    write_all([(path, data)])


def write_all(files: Sequence[tuple[Path, bytes]]) -> None:
    """Readers see each old file or the new one, never a part of either. All are written before any is flushed."""
    for folder in {path.parent for path, _ in files}:
        make_folder(folder)
    for start in range(0, len(files), _OPEN_AT_ONCE):
        with ExitStack() as stack:
            opened = []
            for path, data in files[start : start + _OPEN_AT_ONCE]:
                unfinished = path.with_name(f".writing-{os.urandom(6).hex()}")
                stack.callback(unfinished.unlink, missing_ok=True)
                (file := stack.enter_context(unfinished.open("xb"))).write(data)
                file.flush()
                os.fchmod(file.fileno(), 0o644)
                opened.append((file, unfinished, path))
            for file, *_ in opened:
                os.fsync(file.fileno())
            for _, unfinished, path in opened:
                unfinished.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file that takes the place of `path`, whole, once the block succeeds."""
    make_folder(path.parent)
    unfinished = path.absolute().with_name(f".writing-{os.urandom(6).hex()}")
    try:
        unfinished.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield unfinished
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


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
