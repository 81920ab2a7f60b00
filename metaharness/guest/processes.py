"""Reads the sandbox's processes from /proc. On a system without /proc, none are found."""

from __future__ import annotations

import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

# Linux ignores this limit, so it can hold a job's number. All of the job's descendants inherit it, and unlike a
# session it survives a daemon's double fork.
_RLIMIT_LOCKS = 10


def is_sandbox_init() -> bool:
    """Say whether this is the supervisor of a real sandbox, to which /proc shows that sandbox alone."""
    return os.getpid() == 1


@cache
def open_once(path: str) -> int:
    """Return a file descriptor that stays open.

    Only the supervisor may call this, and only after it has forked the worker, which must not inherit the descriptor.
    """
    return os.open(path, os.O_RDONLY)


def list_pids() -> list[int]:
    try:
        names = os.listdir(open_once("/proc"))
    except OSError:
        return []
    return [int(name) for name in names if name.isdigit()]


def count_threads() -> int:
    """Return the number of threads of all processes, which is what a limit on processes counts."""
    threads = 0
    for pid in list_pids():
        with suppress(OSError):
            # The folder has a link for each thread, and two more.
            threads += os.stat(f"{pid}/task", dir_fd=open_once("/proc")).st_nlink - 2
    return threads


def state_and_parent(pid: int) -> tuple[str, int]:
    """Return a process's state, such as "R" for running or "Z" for a zombie, and its parent's id.

    A process that is gone has the state "X" and the parent 0.
    """
    try:
        fields_after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
        state, parent = fields_after_name.split()[:2]
        return state.decode(), int(parent)
    except (OSError, ValueError):
        return "X", 0


def tag_with_job(job: int) -> None:
    """Tag this process, and all that it will start, with a job's number. That works on Linux only."""
    if hasattr(resource, "prlimit"):
        with suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (job, job))


def job_of(pid: int) -> int | None:
    """Return the job that a process is tagged with. The worker has none, nor has what a harness's build started."""
    try:
        _, tag = resource.prlimit(pid, _RLIMIT_LOCKS)
        _, untagged = resource.getrlimit(_RLIMIT_LOCKS)
    except OSError:
        return None
    return None if tag == untagged else tag
