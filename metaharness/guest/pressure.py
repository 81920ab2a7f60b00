"""Watches what the episodes in a real sandbox share: disk space, processes and processors."""

from __future__ import annotations

import math
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from .leftovers import confined, job_of, opened, processes, state_and_parent

_DISKS = ("/tmp", "/dev/shm")
_LEAST_FREE = 0.02
_RECOUNT = 0.5  # seconds, after which threads are counted in any case
_CROWD = 4  # runnable processes of one job, for each processor
_NICE_STEP = 1.25  # the kernel's ratio between the shares of two neighbouring nice values


class Pressure:
    def __init__(self, process_limit: int) -> None:
        self._process_limit = process_limit
        self._next_count = self._next_calming = 0.0
        self._counted = (0, 0)  # threads, and the latest process id then
        self._load: int | None = None
        with suppress(OSError):
            self._load = opened("/proc/loadavg") if confined() else None
        # Opened once: each look at a path from the root can cost a call to the engine's storage driver.
        self._disks = [opened(path) for path in _DISKS if confined() and Path(path).is_dir()]

    def shortage(self) -> str:
        """What the sandbox has run out of, if anything."""
        if not confined():
            return ""
        for folder in self._disks:
            with suppress(OSError):
                disk = os.fstatvfs(folder)
                # Empty files take no blocks, but they do take the kernel's memory.
                if disk.f_bavail < disk.f_blocks * _LEAST_FREE or disk.f_files - disk.f_ffree > 4 * disk.f_blocks > 0:
                    return "disk space"
        (threads, then), latest = self._counted, self._latest_pid()
        cannot_be_full = 0 < then <= latest and threads + latest - then < self._process_limit - 1
        if time.monotonic() < self._next_count + _RECOUNT * cannot_be_full:
            return ""
        started, threads = time.process_time(), 0
        for pid in processes():
            with suppress(OSError):
                threads += os.stat(f"{pid}/task", dir_fd=opened("/proc")).st_nlink - 2
        # With hundreds of episodes, a count for each message would be most of the supervisor's work.
        self._next_count = time.monotonic() + 5 * (time.process_time() - started)
        self._counted = threads, latest
        return "processes" if threads >= self._process_limit - 1 else ""

    def _latest_pid(self) -> int:
        """Each new thread takes the next id, so this bounds how many have started. It is 0 where it is not told."""
        with suppress(OSError, ValueError, IndexError):
            return 0 if self._load is None else int(os.pread(self._load, 200, 0).split()[4])
        return 0

    def calm(self) -> None:
        """Lower the priority of a job's crowd of busy processes, until together they weigh as one a processor."""
        if not confined() or time.monotonic() < self._next_calming:
            return
        self._next_calming = time.monotonic() + 0.2
        owned: dict[int | None, list[int]] = defaultdict(list)
        for pid in set(processes()) - {os.getpid()}:
            owned[job_of(pid)].append(pid)
        cores = len(os.sched_getaffinity(0))
        for pids in (pids for pids in owned.values() if len(pids) > _CROWD * cores):
            busy = [pid for pid in pids if state_and_parent(pid)[0] == "R"]
            for pid in busy if len(busy) > _CROWD * cores else ():
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, pid, int(math.log(len(busy) / cores, _NICE_STEP)))
