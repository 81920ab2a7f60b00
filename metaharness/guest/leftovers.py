"""Tracks which processes and files belong to a forked job, so that they can be cleared however the job ends."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from .processes import is_sandbox_init, job_of, list_pids, state_and_parent, tag_with_job

_KILL_ROUNDS = 50  # Killing takes several rounds, because a process may fork between being listed and being killed.

# The number of the job that this process was forked for. It is None in the worker.
_forked_job: int | None = None


# For a job


def mark_as_job(job: int) -> None:
    """Record that this process is a job's. The worker's child calls this just after the fork."""
    global _forked_job
    _forked_job = job
    tag_with_job(job)


def is_forked_job() -> bool:
    return _forked_job is not None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new folder for an episode.

    A forked job leaves its folder for the supervisor to remove, because the supervisor must see if it filled the disk.
    """
    if _forked_job is not None:
        folder = _folder_of(_forked_job)
        folder.mkdir(0o700, exist_ok=True)
        yield folder
    else:
        folder = Path(tempfile.mkdtemp(dir=os.environ["HOME"], prefix="episode-"))
        try:
            yield folder
        finally:
            _remove(folder)


# For the supervisor


def clear_job(job: int, running: Mapping[int, int]) -> None:
    """Remove a finished job's folder, and kill the processes of every job that is no longer running.

    `running` maps each running job's number to the id of its first process.
    """
    if is_sandbox_init():
        _kill_strays(running)
    _remove(_folder_of(job))


def _kill_strays(running: Mapping[int, int]) -> None:
    # There is no need to look up the job of a first process, or of one that has been killed.
    known = set(running.values())
    for _ in range(_KILL_ROUNDS):
        strays = []
        for pid in list_pids():
            if pid in known:
                continue
            job = job_of(pid)
            if job is not None and job not in running:
                strays.append(pid)
        if not strays:
            return
        _kill(strays)
        known.update(strays)


def kill_descendants() -> None:
    """Kill all that descends from the supervisor. In a real sandbox, the kernel does that when process 1 exits."""
    if is_sandbox_init():
        return
    for _ in range(_KILL_ROUNDS):
        descendants = _live_descendants()
        if not descendants:
            return
        _kill(descendants)
        time.sleep(0.01)


def _live_descendants() -> set[int]:
    """Return this process's descendants. Daemons are among them, because the supervisor adopts orphans."""
    parent_of = {}
    for pid in list_pids():
        state, parent = state_and_parent(pid)
        if state != "Z":
            parent_of[pid] = parent

    family = {os.getpid()}
    while True:
        children = {pid for pid, parent in parent_of.items() if parent in family}
        if children <= family:
            return family - {os.getpid()}
        family |= children


def _kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _folder_of(job: int) -> Path:
    return Path(os.environ["HOME"], f"episode-{job}")


def _remove(folder: Path) -> None:
    try:
        folder.rmdir()  # Most of these folders are empty, and this is faster than rmtree.
    except OSError:
        with suppress(RecursionError):
            shutil.rmtree(folder, ignore_errors=True)
