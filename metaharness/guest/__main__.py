"""The guest's entry point. It confines this process, forks the worker, and becomes the supervisor.

The first argument is a JSON object with "role", "output" (the bytes that a job may print) and "processes" (the
sandbox's limit). An optional second one has the "uid" to switch to and the "rlimits" to set.
"""

from __future__ import annotations

import json
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from . import descriptors, worker
from .monitor import ResourceMonitor
from .supervisor import Supervisor

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    settings = json.loads(sys.argv[1])
    confinement = json.loads(sys.argv[2]) if len(sys.argv) > 2 else {}
    _confine(confinement.get("uid"), confinement.get("rlimits", {}))
    # The children of an undumpable process can neither trace it nor open its channel through /proc.
    _set_dumpable(False)
    # Where the supervisor is not process 1, this makes it adopt orphans, so that a daemon stays its descendant.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)

    supervisor_end, worker_end = socket.socketpair()
    worker_pid = os.fork()
    if worker_pid == 0:
        supervisor_end.close()
        _become_worker(worker_end, settings["role"])
    worker_end.close()

    # Process 1 ignores every signal from inside its sandbox for which it has no handler. Python installs this one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    monitor = ResourceMonitor(settings["processes"])
    runs_episodes = settings["role"] in ("harness", "command")
    Supervisor(supervisor_end, worker_pid, settings["output"], monitor, runs_episodes=runs_episodes).run()


def _confine(uid: int | None, rlimits: dict[str, int]) -> None:
    """Set the limits and the user that every process in the sandbox inherits."""
    _, hard_file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_file_limit, descriptors.AMPLE), hard_file_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if uid:
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    for name, limit in rlimits.items():
        resource.setrlimit(getattr(resource, name), (limit, limit))


def _become_worker(control: socket.socket, role: str) -> NoReturn:
    os.setsid()
    # The standard streams are the channel to the host, which only the supervisor may hold.
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    _set_dumpable(True)
    try:
        worker.serve(control, role)
    finally:
        os._exit(1)


def _set_dumpable(dumpable: bool) -> None:
    if not _prctl(_PR_SET_DUMPABLE, int(dumpable)):
        raise OSError("prctl(PR_SET_DUMPABLE) failed")


def _prctl(option: int, value: int) -> bool:
    """Set an option of this process, and say whether that worked. Systems other than Linux have nothing to set."""
    if sys.platform != "linux":
        return True
    import ctypes

    return bool(ctypes.CDLL(None).prctl(option, value, 0, 0, 0) == 0)


if __name__ == "__main__":
    main()
