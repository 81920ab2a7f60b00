"""Which processes and files are a forked job's, so that the supervisor can clear them however the job ends."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

# Linux ignores this limit, so it can hold a job's number. Unlike a session, it survives a daemon's double fork.
_RLIMIT_LOCKS = 10
_ROUNDS = 50  # of killing: a process may fork while its parent is looked for
_forked: list[int] = []


def confined() -> bool:
    """Whether this is the supervisor of a real sandbox, to which /proc shows that sandbox alone."""
    return os.getpid() == 1


def mark(job: int) -> None:
    """Called in a job's own process, just after the fork."""
    _forked.append(job)
    if hasattr(resource, "prlimit"):  # Linux
        with suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (job, job))


def is_fork() -> bool:
    return bool(_forked)


@cache
def opened(folder: str) -> int:
    """For the supervisor, once it has forked the worker."""
    return os.open(folder, os.O_RDONLY)


def processes() -> list[int]:
    with suppress(OSError):
        return [int(name) for name in os.listdir(opened("/proc")) if name.isdigit()]
    return []


def job_of(pid: int) -> int | None:
    """None for the worker, and for what a harness started while it was built."""
    with suppress(OSError):
        number = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
        return None if number == resource.getrlimit(_RLIMIT_LOCKS)[1] else number
    return None


def state_and_parent(pid: int) -> tuple[str, int]:
    with suppress(OSError, ValueError):
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
        return state.decode(), int(parent)
    return "X", 0


def _folder(job: int) -> Path:
    return Path(os.environ["HOME"], f"episode-{job}")


@contextmanager
def scratch() -> Iterator[Path]:
    """An episode's own folder. A forked job leaves it to the supervisor, which must see it if it filled the disk."""
    if _forked:
        (folder := _folder(_forked[0])).mkdir(0o700, exist_ok=True)
        yield folder
        return
    folder = Path(tempfile.mkdtemp(dir=os.environ["HOME"], prefix="episode-"))
    try:
        yield folder
    finally:
        _remove(folder)


def _remove(folder: Path) -> None:
    try:
        folder.rmdir()  # most are empty
    except OSError:
        with suppress(RecursionError):
            shutil.rmtree(folder, ignore_errors=True)


def _kill(pids: Collection[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def clear(job: int, running: Mapping[int, int]) -> None:
    """End every process of a job that is not `running`, and remove the folder of this one.

    `running` has each job's first process, which need not be asked whose it is.
    """
    passed = set(running.values())
    for _ in range(_ROUNDS * confined()):
        owners = {pid: job_of(pid) for pid in processes() if pid not in passed}
        strays = [pid for pid, owner in owners.items() if owner is not None and owner not in running]
        if not strays:
            break
        _kill(strays)
        passed.update(strays)
    _remove(_folder(job))


def end_descendants() -> None:
    """Outside a real sandbox, the kernel does not end them with the supervisor. As a subreaper it inherits them all."""
    for _ in range(_ROUNDS * (not confined())):
        parents = {pid: parent for pid in processes() for state, parent in [state_and_parent(pid)] if state != "Z"}
        family = {os.getpid()}
        while more := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= more
        if len(family) == 1:
            return
        _kill(family - {os.getpid()})
        time.sleep(0.01)
