"""Archives results in batches, off the event loop: a disk takes as long to flush many of them as one."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from metaharness.archive.store import Archive
from metaharness.core.records import Result, Trace

_Put = Callable[[Result, Trace], "asyncio.Future[None]"]
_GATHERING = 0.04  # seconds from one batch to the next


class _Keeper:
    def __init__(self, archive: Archive, kept: Callable[[Result], None]) -> None:
        self._archive, self._kept = archive, kept
        self._waiting: list[tuple[Result, Trace, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._ending = asyncio.Event()

    def put(self, result: Result, trace: Trace) -> "asyncio.Future[None]":
        """The future ends when the result is on disk, or cannot be."""
        if self._writer and self._writer.done():
            self._writer.result()
            self._writer = None
        self._waiting.append((result, trace, done := asyncio.get_running_loop().create_future()))
        self._writer = self._writer or asyncio.create_task(self._write())
        return done

    async def _write(self) -> None:
        batch = self._waiting
        try:
            while batch := self._waiting:
                self._waiting = []
                results = await asyncio.to_thread(self._archive.store_traces, [entry[:2] for entry in batch])
                await self._archive.all_results.add(results).synced()
                for result, (*_, done) in zip(results, batch, strict=True):
                    self._kept(result)
                    _end(done)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_GATHERING):
                        await self._ending.wait()
        finally:
            for *_, done in (*batch, *self._waiting):
                _end(done)

    async def drain(self) -> None:
        self._ending.set()
        if self._writer:
            await asyncio.shield(self._writer)


def _end(done: "asyncio.Future[None]") -> None:
    if not done.done():
        done.set_result(None)


@asynccontextmanager
async def keeping(archive: Archive, kept: Callable[[Result], None]) -> AsyncIterator[_Put]:
    """All that was put is on disk when the block ends, however it ends. `kept` is told of each."""
    keeper = _Keeper(archive, kept)
    try:
        yield keeper.put
    finally:
        await keeper.drain()
