"""A guest that is a child of this process, as the bubblewrap and process sandboxes have."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from metaharness.errors import UnavailableError


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._input = process.stdin
        self._errors = process.stderr
        self._said = ""
        self.reader = process.stdout

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    def last_words(self) -> str:
        return self._said.strip()

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process.returncode is None:
                parent = psutil.Process(self._process.pid)
                return [*parent.children(recursive=True), parent]
        return []

    def _kill(self) -> None:
        for member in self._family():
            with suppress(psutil.Error):
                member.kill()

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
        self._kill()
        self._input.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 2)


def _exceeds(family: Callable[[], list[psutil.Process]], limit: int) -> bool:
    resident: dict[psutil.Process, int] = {}
    for member in family():
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) > limit:
        # Forked children share most of their pages. Counting each page once is slower, so it comes second.
        for member in resident:
            with suppress(psutil.Error):
                resident[member] = member.memory_full_info().pss
    return sum(resident.values()) > limit


@asynccontextmanager
async def spawn(
    command: list[str], environment: dict[str, str], folder: Path, memory: int | None = None
) -> AsyncIterator[Child]:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=folder, start_new_session=True
        )
    except OSError as error:
        raise UnavailableError(f"cannot start {command[0]}: {error.strerror}") from error
    child = Child(process)
    watchers = [asyncio.create_task(child.keep_errors())]
    if memory:
        watchers.append(asyncio.create_task(child.limit_memory(memory)))
    try:
        yield child
    finally:
        for watcher in watchers:
            watcher.cancel()
        await child.stop()
