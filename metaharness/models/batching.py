"""A queue for a model's cores. When one is free, it takes the oldest call and all that are just like it."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from metaharness.models.base import Reply

T = TypeVar("T")


@dataclass(eq=False)
class Ticket(Generic[T]):
    """Up to `most` calls with the same `kind` may run as one batch."""

    call: T
    kind: Hashable
    most: int
    started: asyncio.Future[None] = field(default_factory=asyncio.Future)
    reply: asyncio.Future[Reply] = field(default_factory=asyncio.Future)

    def answer(self, reply: Reply) -> None:
        """From any thread. A short reply does not wait for the rest of its batch."""
        with suppress(RuntimeError):  # the event loop has closed
            self.reply.get_loop().call_soon_threadsafe(self._settle, reply)

    def _settle(self, reply: Reply) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class Batcher(Generic[T]):
    """`work` runs in a thread, answers each ticket, and gives up on those whose `reply` is cancelled."""

    def __init__(self, cores: int, work: Callable[[Sequence[Ticket[T]]], None]) -> None:
        self._cores, self._work = cores, work
        self._waiting: list[Ticket[T]] = []
        self._running: set[asyncio.Future[None]] = set()

    async def enter(self, ticket: Ticket[T]) -> "asyncio.Future[Reply]":
        """Returns when the work on it starts."""
        self._waiting.append(ticket)
        self._dispatch()
        try:
            await ticket.started
        except asyncio.CancelledError:
            ticket.reply.cancel()
            raise
        return ticket.reply

    def _dispatch(self) -> None:
        self._running = {work for work in self._running if not (work.done() or work.get_loop().is_closed())}
        self._waiting = [ticket for ticket in self._waiting if not ticket.started.cancelled()]
        while self._waiting and len(self._running) < self._cores:
            first = self._waiting[0]
            batch = [ticket for ticket in self._waiting if ticket.kind == first.kind][: first.most]
            for ticket in batch:
                self._waiting.remove(ticket)
                ticket.started.set_result(None)
            self._running.add(work := asyncio.get_running_loop().run_in_executor(None, self._work, batch))
            work.add_done_callback(partial(self._ended, batch))

    def _ended(self, batch: Sequence[Ticket[T]], work: "asyncio.Future[None]") -> None:
        if not work.cancelled() and (error := work.exception()):
            for ticket in batch:
                if not ticket.reply.done():
                    ticket.reply.set_exception(error)
        self._dispatch()
