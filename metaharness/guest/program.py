"""Runs a program to its end, keeping a bounded part of what it prints."""

from __future__ import annotations

import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

NOT_FOUND = 127  # as a shell has it
_LAST_READS = 64  # after its end: a child that it left may write for ever


@dataclass
class CapturedOutput:
    """The start and the end of a stream. With `echo`, all of it also goes to the job's own output."""

    keep: int
    echo: bool = False
    head: bytearray = field(default_factory=bytearray)
    tail: bytes = b""
    size: int = 0

    def add(self, data: bytes) -> None:
        room = self.keep - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:])[-4000:]
        self.size += len(data)
        if self.echo:
            os.write(2, data)

    @property
    def text(self) -> str:
        dropped = self.size - len(self.head) - len(self.tail)
        gap = f"\n[{dropped:,} bytes were dropped]\n".encode() if dropped else b""
        return (self.head + gap + self.tail).decode(errors="replace")


def execute(
    command: list[str],
    out: CapturedOutput,
    err: CapturedOutput | None = None,
    *,
    stdin: str = "",
    variables: dict[str, str] | None = None,
    timeout: float = float("inf"),
    tick: Callable[[], None] = lambda: None,
) -> int | None:
    """Its exit status, or None if it was killed at `timeout`. Without `err`, both streams go to `out`."""
    # A sandbox's user has no entry in /etc/passwd, and some programs ask who they are.
    environment = {"USER": "sandbox", **os.environ, "PWD": os.getcwd(), **(variables or {})}  # noqa: PTH109
    with tempfile.TemporaryFile() as given:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        errors = subprocess.PIPE if err else subprocess.STDOUT
        try:
            process = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=errors, env=environment)
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            (err or out).add(f"{command[0]}: {error.strerror}\n".encode())
            return NOT_FOUND
    pipes = {pipe.fileno(): sink for pipe, sink in ((process.stdout, out), (process.stderr, err)) if pipe and sink}
    deadline, last_reads = time.monotonic() + timeout, _LAST_READS
    while time.monotonic() < deadline and last_reads:
        tick()
        finished = process.poll() is not None
        ready = select.select(list(pipes), [], [], 0 if finished else 0.1 if pipes else 0.002)[0]
        for descriptor in ready:
            if data := os.read(descriptor, 1 << 16):
                pipes[descriptor].add(data)
            else:
                del pipes[descriptor]
        if finished:
            last_reads = last_reads - 1 if ready else 0
    status = process.poll()
    with suppress(OSError):
        process.kill()
    return status
