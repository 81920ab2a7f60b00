"""Finds out which files a proposer's program reads, through Linux's inotify. On other systems, none are reported."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

IN_OPEN = 0x20
IN_ONESHOT = 0x80000000
_IN_ACCESS = 0x1
_IN_CLOSE_NOWRITE = 0x10
_IN_Q_OVERFLOW = 0x4000
_IN_ISDIR = 0x40000000
_EVENT_HEADER = struct.Struct("iIII")  # The watch, the mask, a cookie, and the length of the name that follows.
_READ_BYTES = 64 * 1024
_TRACE_FOLDER = re.compile(r"archive/candidates/\w+/(traces|train)")


class Event(NamedTuple):
    """Something happened to a watched file or, if there is a `name`, to that entry of a watched folder."""

    watch: int
    mask: int
    name: str

    @property
    def is_overflow(self) -> bool:
        """Whether this stands for events that were lost."""
        return bool(self.mask & _IN_Q_OVERFLOW)


class Inotify:
    """One inotify instance. It lasts as long as the process, and forks share it."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add_watch(self, path: str, mask: int) -> int:
        """Return the number of a new watch. Raise OSError if there can be none."""
        watch: int = self._libc.inotify_add_watch(self._fd, os.fsencode(path), ctypes.c_uint32(mask))
        if watch < 0:
            raise OSError(ctypes.get_errno(), "cannot be watched", path)
        return watch

    def remove_watch(self, watch: int) -> bool:
        """Remove a watch, and say whether it was still there."""
        return bool(self._libc.inotify_rm_watch(self._fd, watch) == 0)

    def events(self) -> Iterator[Event]:
        """Empty the kernel's queue of events."""
        while self._fd >= 0:
            try:
                data = os.read(self._fd, _READ_BYTES)
            except BlockingIOError:
                return
            if not data:
                raise OSError("the descriptor has been closed and used again")
            offset = 0
            while offset < len(data):
                watch, mask, _, name_length = _EVENT_HEADER.unpack_from(data, offset)
                name_start = offset + _EVENT_HEADER.size
                offset = name_start + name_length
                yield Event(watch, mask, os.fsdecode(data[name_start:offset].rstrip(b"\0")))


class ReadTracker:
    """Watches the folders under `roots`. Use it only in a forked job, whose exit closes the file descriptor."""

    def __init__(self, roots: list[str]) -> None:
        self._folder_by_watch: dict[int, str] = {}
        self._paths: dict[str, None] = {}  # This is a set that keeps its order.
        self._pause_watch: int | None = None
        self._is_paused = False
        self._inotify = Inotify() if sys.platform == "linux" else None
        if self._inotify:
            for root in roots:
                for folder in _folders_under(root):
                    with suppress(OSError):
                        self._folder_by_watch[self._inotify.add_watch(folder, _IN_ACCESS)] = folder

    def pause_while_open(self, path: str) -> None:
        """Count no reads while a process holds this file open. The kernel does not say who reads a file."""
        if self._inotify:
            with suppress(OSError):
                self._pause_watch = self._inotify.add_watch(path, IN_OPEN | _IN_CLOSE_NOWRITE)

    def collect_events(self) -> None:
        """Empty the kernel's queue of events. The queue is bounded, so call this often while the program runs."""
        for event in self._inotify.events() if self._inotify else ():
            if event.watch == self._pause_watch:
                self._is_paused = bool(event.mask & IN_OPEN)
            elif event.name and not event.mask & _IN_ISDIR and not self._is_paused:
                self._paths[f"{self._folder_by_watch[event.watch]}/{event.name}"] = None

    def paths(self) -> list[str]:
        """Return the files that have been read, in the order of their first reading."""
        self.collect_events()
        return list(self._paths)


def _folders_under(root: str) -> Iterator[str]:
    """Yield `root` and every folder below it."""
    yield root
    if _TRACE_FOLDER.fullmatch(root):
        return  # Listing these would be slow: they hold most of the archive's files, and no folders.
    with suppress(OSError), os.scandir(root) as entries:
        subfolders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        for subfolder in subfolders:
            yield from _folders_under(subfolder)
