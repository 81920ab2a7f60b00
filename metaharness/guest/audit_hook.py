"""Logs a Python harness's attempts to reach the network or the task's files.

The sandbox is what stops them. This runs in the harness's own process, which can evade it, so it is only evidence.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import link, loopback

ATTEMPT_FIELD = "metaharness_attempt"
_LOCAL = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "", None)
_OPENINGS = ("open", "os.listdir", "os.scandir")
_MOST = 20


def _is_own_server(port: int) -> bool:
    with suppress(OSError):
        tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
        return any(row.split()[1].endswith(f":{port:04X}") and row.split()[3] == "0A" for row in tables.splitlines())
    return False


class _Watch:
    def __init__(self, private: list[str], network: bool, confined: bool) -> None:
        self._private, self._network, self._confined = set(private), network, confined
        self._own = tuple(os.environ[name] + "/" for name in ("HOME", "METAHARNESS_SOURCE"))
        self._told: set[tuple[int, str]] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OPENINGS:
            self._opening(arguments[0], writing=event == "open" and bool(arguments[2] & os.O_CREAT))
        elif self._network:
            return
        elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] not in _LOCAL:
            self._tell("network", os.fsdecode(arguments[0]))
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            host, port = arguments[1][:2]
            if not (host in _LOCAL and (loopback.is_ours(port) or (self._confined and _is_own_server(port)))):
                self._tell("network", f"{host}:{port}")

    def _opening(self, path: Any, *, writing: bool) -> None:
        if writing or not isinstance(path, (str, bytes, os.PathLike)):
            return
        name = os.fsdecode(path)
        if not self._private.isdisjoint(name.split("/")):
            whole = os.path.realpath(name)
            library = any(folder and whole.startswith(folder + "/") for folder in sys.path)
            if not ((library or whole.startswith(self._own)) and (os.path.lexists(whole) or name.endswith(".pyc"))):
                self._tell("grader", name)

    def _tell(self, kind: str, target: str) -> None:
        with suppress(RuntimeError, OSError):
            host = link.current()
            if (id(host), target) not in self._told and len(self._told) < _MOST:
                self._told.add((id(host), target))
                host.send({"type": "log", "fields": {ATTEMPT_FIELD: kind, "target": target[:200]}})


def watch(private: list[str], network: bool, confined: bool) -> None:
    """`private` are the names of the task's files. `network` is set if the harness was granted one."""
    sys.addaudithook(_Watch(private, network, confined))
