"""Finds out which files a proposer's program reads, through Linux's inotify. On other systems, none are reported."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

_IN_ACCESS = 0x1
_IN_ISDIR = 0x40000000
_EVENT_HEADER = struct.Struct("iIII")  # The watch, the mask, a cookie, and the length of the name that follows.
_READ_BYTES = 64 * 1024
_TRACE_FOLDER = re.compile(r"archive/candidates/\w+/(traces|train)")


class ReadTracker:
    """Watches the folders under `roots`. Use it only in a forked job, whose exit closes the file descriptor."""

    def __init__(self, roots: list[str]) -> None:
        self._folder_by_watch: dict[int, str] = {}
        self._paths: dict[str, None] = {}  # This is a set that keeps its order.
        self._fd = -1
        if sys.platform == "linux":
            libc = ctypes.CDLL(None)
            self._fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            for root in roots:
                for folder in _folders_under(root):
                    watch = libc.inotify_add_watch(self._fd, os.fsencode(folder), _IN_ACCESS)
                    self._folder_by_watch[watch] = folder

    def collect_events(self) -> None:
        """Empty the kernel's queue of events. The queue is bounded, so call this often while the program runs."""
        with suppress(OSError):  # The read fails once the queue is empty.
            while True:
                self._record(os.read(self._fd, _READ_BYTES))

    def paths(self) -> list[str]:
        """Return the files that have been read, in the order of their first reading."""
        self.collect_events()
        return list(self._paths)

    def _record(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            watch, mask, _, name_length = _EVENT_HEADER.unpack_from(events, offset)
            name_start = offset + _EVENT_HEADER.size
            offset = name_start + name_length
            if name_length and not mask & _IN_ISDIR:
                name = os.fsdecode(events[name_start:offset].rstrip(b"\0"))
                self._paths[f"{self._folder_by_watch[watch]}/{name}"] = None


def _folders_under(root: str) -> Iterator[str]:
    """Yield `root` and every folder below it."""
    yield root
    if _TRACE_FOLDER.fullmatch(root):
        return  # Listing these would be slow: they hold most of the archive's files, and no folders.
    with suppress(OSError), os.scandir(root) as entries:
        subfolders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        for subfolder in subfolders:
            yield from _folders_under(subfolder)
