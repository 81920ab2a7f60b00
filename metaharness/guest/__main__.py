"""Entry point: confine this process, fork the worker, and supervise it."""

from __future__ import annotations

import json
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from . import supervisor, worker
from .pressure import Pressure

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36


def _confine(settings: dict[str, Any]) -> None:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(files, 8192), files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if settings.get("uid"):
        os.setgroups([])
        os.setgid(settings["uid"])
        os.setuid(settings["uid"])
    for name, limit in settings.get("rlimits", {}).items():
        resource.setrlimit(getattr(resource, name), (limit, limit))


def _prctl(option: int, value: int) -> bool:
    if sys.platform != "linux":
        return True
    import ctypes

    return bool(ctypes.CDLL(None).prctl(option, value, 0, 0, 0) == 0)


def _set_dumpable(allowed: bool) -> None:
    """Undumpable, the supervisor cannot be traced, nor its channel opened through /proc, by its children."""
    if not _prctl(_PR_SET_DUMPABLE, int(allowed)):
        raise OSError("prctl(PR_SET_DUMPABLE) failed")


def main() -> None:
    settings = json.loads(sys.argv[1])
    settings.update(*map(json.loads, sys.argv[2:]))
    _confine(settings)
    _set_dumpable(False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # where it is not process 1, a daemon would otherwise leave its family
    ours, theirs = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        ours.close()
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        _set_dumpable(True)
        try:
            worker.serve(theirs, settings["role"])
        finally:
            os._exit(1)
    theirs.close()
    # As process 1, with no handler of its own, the supervisor ignores every signal from inside.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    episodes = settings["role"] in ("harness", "command")
    supervisor.Supervisor(ours, pid, settings["output"], Pressure(settings["processes"]), episodes=episodes).run()


if __name__ == "__main__":
    main()
