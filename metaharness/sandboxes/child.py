"""A guest that is a child of this process, as the bubblewrap and process sandboxes have."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from metaharness.core import janitor
from metaharness.core.errors import UnavailableError
from metaharness.core.interrupts import in_thread, uninterrupted

_EXIT_SECONDS = 2  # how long a killed child is waited for
_KILL_ROUNDS = 50  # a process may fork between the listing and its kill
_UNREADABLE = (psutil.Error, OSError)  # a process has ended, or there is no descriptor to read /proc with


class Child:
    """The child leads a process group. Only `stop` reaps it, so until then no other process can get its id."""

    _input: asyncio.WriteTransport

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._pipes = ExitStack()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            self._pipes.enter_context(pipe)
        self._errors = asyncio.StreamReader()
        self._said = ""
        self.reader = asyncio.StreamReader()

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, self._process.stdin)
        self._pipes.callback(self._drop_input)
        await self._read_into(self.reader, self._process.stdout)
        await self._read_into(self._errors, self._process.stderr)

    async def _read_into(self, reader: asyncio.StreamReader, pipe: IO[bytes] | None) -> None:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        self._pipes.callback(transport.close)

    def _drop_input(self) -> None:
        if not self._input.is_closing():
            self._input.abort()  # `close` would wait until the child has read everything

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    def last_words(self) -> str:
        return self._said.strip()

    def _descendants(self) -> list[psutil.Process]:
        with suppress(*_UNREADABLE):
            return psutil.Process(self._process.pid).children(recursive=True)
        return []

    def _family(self) -> list[psutil.Process]:
        with suppress(*_UNREADABLE):
            return [*self._descendants(), psutil.Process(self._process.pid)]
        return []

    def _kill(self) -> None:
        """Kills the descendants while they can still be found, and then the child with its process group.

        The group matters to bubblewrap. Its fork waits for a go-ahead from its parent, and does not yet die with it.
        """
        killed: set[psutil.Process] = set()
        for _ in range(_KILL_ROUNDS):
            found = set(self._descendants()) - killed
            if not found:
                break
            for member in found:
                with suppress(*_UNREADABLE):
                    member.kill()
            killed |= found
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that has only zombies
            os.killpg(self._process.pid, signal.SIGKILL)

    async def keep_errors(self) -> None:
        while data := await self._errors.read(4096):
            self._said = (self._said + data.decode(errors="replace"))[-1000:]

    async def limit_memory(self, limit: int) -> None:
        """Without a cgroup, the total over all processes can only be watched."""
        while True:
            await asyncio.sleep(0.25)
            if await asyncio.to_thread(_exceeds, self._family, limit):
                self._said = "it went over the memory limit"
                self._kill()

    async def stop(self) -> None:
        """Never waits for the pipes to close, because a process that escaped may hold them."""
        self._kill()
        self._pipes.close()
        with suppress(subprocess.TimeoutExpired):
            await uninterrupted(in_thread(lambda: self._process.wait(_EXIT_SECONDS)))


def _exceeds(family: Callable[[], list[psutil.Process]], limit: int) -> bool:
    resident: dict[psutil.Process, int] = {}
    for member in family():
        with suppress(*_UNREADABLE):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) <= limit:
        return False
    # Forked children share most of their pages. Counting each page once is slower, so it comes second.
    for member in resident:
        try:
            resident[member] = member.memory_full_info().pss
        except psutil.Error:
            continue
        except OSError:  # out of descriptors, which must not end a sandbox that is within its limit
            return False
    return sum(resident.values()) > limit


@asynccontextmanager
async def spawn(
    command: list[str], environment: dict[str, str], folder: Path, memory: int | None = None
) -> AsyncIterator[Child]:
    """Starts a child, and ends it with its descendants on leaving, also when the start is cancelled.

    asyncio's own subprocesses do not: a cancelled start kills the first process alone, and then waits without limit
    for the pipes to close.
    """
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            cwd=folder,
            start_new_session=True,
        )
    except OSError as error:
        raise UnavailableError(f"cannot start {command[0]}: {error.strerror}") from error
    child = Child(process)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(child.stop)
        stack.enter_context(janitor.watching(process.pid))
        await child.connect()
        stack.callback(asyncio.create_task(child.keep_errors()).cancel)
        if memory:
            stack.callback(asyncio.create_task(child.limit_memory(memory)).cancel)
        yield child
