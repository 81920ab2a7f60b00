"""Writes files so that a crash never leaves half of one, and so that a sandbox's user can read them."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from metaharness.core.errors import UserError

_MAX_OPEN_FILES = 32
_TEMPORARY_PREFIX = ".writing-"


def make_folder(folder: Path) -> None:
    """Make a folder, and its parents, that a sandbox's user can enter whatever the umask."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def make_readable(folder: Path) -> None:
    """Let a sandbox's user read a folder that was copied under a strict umask."""
    others_can_read_and_enter = folder.stat().st_mode & 0o005 == 0o005
    if others_can_read_and_enter:
        return
    for path in [*folder.rglob("*"), folder]:
        is_executable = path.stat().st_mode & 0o100
        path.chmod(0o755 if is_executable else 0o644)


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that a reader sees the whole of either the old content or the new."""
    write_all_atomically([(path, data)])


def write_all_atomically(files: Sequence[tuple[Path, bytes]]) -> None:
    """Write each file as `write_atomically` does. They are flushed to disk in batches, which is faster."""
    for folder in {path.parent for path, _ in files}:
        make_folder(folder)
    for start in range(0, len(files), _MAX_OPEN_FILES):
        _write_batch(files[start : start + _MAX_OPEN_FILES])


def _write_batch(files: Sequence[tuple[Path, bytes]]) -> None:
    with ExitStack() as stack:
        descriptors = []
        renames = []
        for path, data in files:
            temporary = _temporary_path_beside(path)
            stack.callback(temporary.unlink, missing_ok=True)
            file = stack.enter_context(temporary.open("xb"))
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), 0o644)
            descriptors.append(file.fileno())
            renames.append((temporary, path))
        for descriptor in descriptors:
            os.fsync(descriptor)
        for temporary, path in renames:
            temporary.replace(path)


def _temporary_path_beside(path: Path) -> Path:
    return path.with_name(_TEMPORARY_PREFIX + os.urandom(6).hex())


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, that file replaces `path` in one step."""
    make_folder(path.parent)
    temporary = _temporary_path_beside(path.absolute())
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        # The user knows the destination, and has never heard of the temporary file.
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, its contents move into `destination`.

    Raises UserError, and moves nothing, if that would replace anything in `destination`.
    """
    destination = destination.absolute()
    nearest_existing = next(path for path in (destination, *destination.parents) if path.exists())
    if not nearest_existing.is_dir():
        raise UserError("is a file, not a folder", "Name a new or empty folder.", where=nearest_existing)
    scratch = Path(tempfile.mkdtemp(dir=nearest_existing, prefix=_TEMPORARY_PREFIX))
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
