"""Frames: a header with a job number and a kind, then a payload."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import NamedTuple

MAX_PAYLOAD = 64 * 1024**2
MAX_VALUES, MAX_DEPTH = 1_000_000, 64  # in one message
_HEADER = struct.Struct(">IIB")


class Kind(IntEnum):
    READY = 1  # to the host: the supervisor is up; repeated as its pulse
    FORK = 2  # to the sandbox: start a job in a forked child
    INLINE = 3  # to the sandbox: start a job in the worker itself, whose state it may change
    MESSAGE = 4  # both ways: JSON between the host and a job
    OUTPUT = 5  # to the host: bytes that a job printed
    CLOSE = 6  # to the sandbox: the host is done with a job
    ENDED = 7  # to the host: a job's process is gone, and why


class Frame(NamedTuple):
    job: int
    kind: int
    payload: bytes = b""

    def encode(self) -> bytes:
        return _HEADER.pack(len(self.payload), self.job, self.kind) + self.payload


class Decoder:
    def __init__(self, limit: int = 2**32) -> None:
        self._buffer = bytearray()
        self._limit = limit

    def feed(self, data: bytes) -> list[Frame]:
        """The frames that `data` completes. Raises ValueError at one over the limit, before buffering it."""
        self._buffer += data
        frames = []
        while len(self._buffer) >= _HEADER.size:
            length, job, kind = _HEADER.unpack_from(self._buffer)
            if length > self._limit:
                raise ValueError(f"a message is larger than {self._limit >> 20} MB")
            end = _HEADER.size + length
            if len(self._buffer) < end:
                break
            frames.append(Frame(job, kind, bytes(self._buffer[_HEADER.size : end])))
            del self._buffer[:end]
        return frames
