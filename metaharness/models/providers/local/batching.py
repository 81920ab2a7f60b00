"""A queue for a local model's cores. A free core takes the oldest call, together with the calls that are like it."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from metaharness.models.base import Reply

T = TypeVar("T")


@dataclass(eq=False)
class QueuedCall(Generic[T]):
    """A call in the queue. Up to `max_batch_size` calls with the same `batch_key` may run as one batch."""

    call: T
    batch_key: Hashable
    max_batch_size: int
    started: asyncio.Future[None] = field(default_factory=asyncio.Future)
    reply: asyncio.Future[Reply] = field(default_factory=asyncio.Future)

    def answer(self, reply: Reply) -> None:
        """Deliver the reply, from any thread. A short reply does not wait for the rest of its batch."""
        with suppress(RuntimeError):  # The event loop has closed.
            self.reply.get_loop().call_soon_threadsafe(self._set_reply, reply)

    def _set_reply(self, reply: Reply) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class Batcher(Generic[T]):
    """Runs up to `cores` batches at once.

    `run_batch` runs in a thread. It must answer each call, and may give up on those whose `reply` is cancelled.
    """

    def __init__(self, cores: int, run_batch: Callable[[Sequence[QueuedCall[T]]], None]) -> None:
        self._cores = cores
        self._run_batch = run_batch
        self._waiting: list[QueuedCall[T]] = []
        self._running: set[asyncio.Future[None]] = set()

    async def submit(self, queued: QueuedCall[T]) -> asyncio.Future[Reply]:
        """Wait until the call's batch starts, then return the reply to await."""
        self._waiting.append(queued)
        self._start_batches()
        try:
            await queued.started
        except asyncio.CancelledError:
            queued.reply.cancel()
            raise
        return queued.reply

    def _start_batches(self) -> None:
        self._running = {job for job in self._running if not job.done() and not job.get_loop().is_closed()}
        self._waiting = [queued for queued in self._waiting if not queued.started.cancelled()]
        while self._waiting and len(self._running) < self._cores:
            oldest = self._waiting[0]
            alike = [queued for queued in self._waiting if queued.batch_key == oldest.batch_key]
            batch = alike[: oldest.max_batch_size]
            for queued in batch:
                self._waiting.remove(queued)
                queued.started.set_result(None)
            job = asyncio.get_running_loop().run_in_executor(None, self._run_batch, batch)
            job.add_done_callback(partial(self._finish_batch, batch))
            self._running.add(job)

    def _finish_batch(self, batch: Sequence[QueuedCall[T]], job: asyncio.Future[None]) -> None:
        error = None if job.cancelled() else job.exception()
        if error:
            for queued in batch:
                if not queued.reply.done():
                    queued.reply.set_exception(error)
        self._start_batches()
