"""One writer at a time. The lock's file names it, and is emptied unless it is killed. Readers never wait."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from metaharness.archive.layout import FORMAT, Layout
from metaharness.core.errors import UserError
from metaharness.core.trees import write_atomically

_TRIES = 10  # a reader holds it for an instant, to see whether there is a writer


def writer(layout: Layout) -> str:
    """Who is writing to the archive, if anyone is."""
    try:
        with (layout.root / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read().strip() or "another command"
    except FileNotFoundError:
        pass
    return ""


def refuse_second_writer(layout: Layout) -> None:
    if holder := writer(layout):
        raise UserError(f"is in use by {holder}", "Wait for it to end, or stop it.", where=layout.root.parent)


@contextmanager
def locked(layout: Layout, command: str) -> Iterator[None]:
    """Make the folder if need be, and keep other writers out."""
    layout.check_format()
    layout.root.mkdir(exist_ok=True)
    with (layout.root / "lock").open("ab", buffering=0) as lock:
        for _ in range(_TRIES):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                refuse_second_writer(layout)
                time.sleep(0.1)
        else:
            raise UserError("is in use by another command", "Wait for it to end.", where=layout.root.parent)
        if os.fstat(lock.fileno()).st_size:
            _clear_half_written(layout)
        lock.truncate(0)
        lock.write(f"`metaharness {command}` (process {os.getpid()})\n".encode())
        try:
            # Each format only adds to the one before, so the number is all that an upgrade changes.
            if layout.check_format() < FORMAT:
                (layout.root / "search").mkdir(exist_ok=True)
                (layout.root / "sealed").mkdir(exist_ok=True)
                write_atomically(layout.root / ".gitignore", b"*\n")
                write_atomically(layout.root / "format.json", json.dumps({"version": FORMAT}).encode())
            yield
        finally:
            lock.truncate(0)


def _clear_half_written(layout: Layout) -> None:
    for folder, inner, names in os.walk(layout.root):
        # Readers write to the first two, and a candidate or a proposer names the files in the others.
        inner[:] = [name for name in inner if name not in ("unsealings", "outputs", "source", "notes")]
        for name in names:
            if name.startswith(".writing-"):
                (layout.root / folder / name).unlink(missing_ok=True)
