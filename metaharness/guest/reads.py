"""Which files a program reads, as Linux's inotify reports it. Elsewhere, none are reported."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

_ACCESS, _IS_FOLDER = 0x1, 0x40000000
_TRACES = re.compile(r"archive/candidates/\w+/(traces|train)")
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name that follows


def _folders(root: str) -> Iterator[str]:
    """A candidate's traces are not listed: they are most of the archive, and hold no folder."""
    yield root
    if not _TRACES.fullmatch(root):
        with suppress(OSError), os.scandir(root) as entries:
            for inner in [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]:
                yield from _folders(inner)


class Reads:
    """For use in a forked job, whose end closes the descriptor."""

    def __init__(self, roots: list[str]) -> None:
        self._folders: dict[int, str] = {}
        self._paths: dict[str, None] = {}
        self._descriptor = -1
        if sys.platform == "linux":
            libc = ctypes.CDLL(None)
            self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            for folder in (folder for root in roots for folder in _folders(root)):
                self._folders[libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _ACCESS)] = folder

    def drain(self) -> None:
        """The kernel's queue is bounded, so call this while the program runs."""
        with suppress(OSError):
            while True:
                data, at = os.read(self._descriptor, 1 << 16), 0
                while at < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + length
                    if length and not mask & _IS_FOLDER:
                        name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
                        self._paths[f"{self._folders[watch]}/{name}"] = None

    def paths(self) -> list[str]:
        self.drain()
        return list(self._paths)
