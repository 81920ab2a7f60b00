"""The lock that allows one writer at a time. Readers never wait for it.

The lock file names the command that holds it, and is emptied when that command ends. If a new holder finds text in
the file, the last holder was killed.
"""

import fcntl
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from metaharness.archive.layout import FORMAT, Layout
from metaharness.core.errors import UserError
from metaharness.core.files.writing import write_atomically

logger = logging.getLogger(__name__)

_ATTEMPTS = 10
# Readers write to the first two of these folders without the lock. A candidate or a proposer chooses the file names
# in the other two. So a file there is not ours to delete, whatever its name.
_NEVER_CLEANED = ("unsealings", "outputs", "source", "notes")


def lock_holder(layout: Layout) -> str | None:
    """Describe the command that is writing to the archive, or return None if none is."""
    try:
        lock_file = (layout.root / "lock").open()
    except FileNotFoundError:
        return None
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return lock_file.read().strip() or "another command"
    return None


def refuse_second_writer(layout: Layout) -> None:
    """Raise UserError if a command is writing to the archive."""
    if holder := lock_holder(layout):
        raise UserError(f"is in use by {holder}", "Wait for it to end, or stop it.", where=layout.root.parent)


@contextmanager
def locked(layout: Layout, command: str) -> Iterator[None]:
    """Keep other writers out during the block. The archive is first created, or upgraded, if it needs to be."""
    layout.check_format()
    layout.root.mkdir(exist_ok=True)
    with (layout.root / "lock").open("ab", buffering=0) as lock_file:
        _acquire(layout, lock_file)
        if os.fstat(lock_file.fileno()).st_size:
            logger.info("The last command was killed, so its half-written files are being deleted")
            _delete_half_written_files(layout)
        lock_file.truncate(0)
        lock_file.write(f"`metaharness {command}` (process {os.getpid()})\n".encode())
        logger.debug("Locked %s for %s", layout.root, command)
        try:
            if layout.check_format() < FORMAT:
                _create_or_upgrade(layout)
            yield
        finally:
            lock_file.truncate(0)


def _acquire(layout: Layout, lock_file: BinaryIO) -> None:
    """Take the lock. It can take several attempts, because `lock_holder` holds the lock for an instant too."""
    for _ in range(_ATTEMPTS):
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            refuse_second_writer(layout)
            time.sleep(0.1)
    raise UserError("is in use by another command", "Wait for it to end.", where=layout.root.parent)


def _create_or_upgrade(layout: Layout) -> None:
    """Each format only adds to the one before, so an upgrade changes nothing but the format's number."""
    (layout.root / "search").mkdir(exist_ok=True)
    (layout.root / "sealed").mkdir(exist_ok=True)
    write_atomically(layout.root / ".gitignore", b"*\n")
    write_atomically(layout.root / "format.json", json.dumps({"version": FORMAT}).encode())
    logger.info("The archive at %s now has format %d", layout.root, FORMAT)


def _delete_half_written_files(layout: Layout) -> None:
    for folder, subfolders, file_names in os.walk(layout.root):
        subfolders[:] = [name for name in subfolders if name not in _NEVER_CLEANED]
        for name in file_names:
            if name.startswith(".writing-"):
                (layout.root / folder / name).unlink(missing_ok=True)
