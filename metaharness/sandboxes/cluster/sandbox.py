"""A sandbox on a worker, which to the rest of the code is the driver's own."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from metaharness.sandboxes.base import Launch, LostError, Sandbox, Streams
from metaharness.sandboxes.cluster.actor import CHUNK
from metaharness.sandboxes.cluster.roster import Roster
from metaharness.sandboxes.cluster.worker import Worker

_GRACE_SECONDS = 1  # a node that shuts down may end its sandboxes before their actor


class _Carried:
    """Ray keeps no order among an actor's coroutines, so only one call is under way in each direction."""

    def __init__(self, worker: Worker, number: int) -> None:
        self.reader = asyncio.StreamReader()
        self._worker = worker
        self._number = number
        self._unsent = bytearray()
        self._written = asyncio.Event()
        self._said = ""

    def write(self, data: bytes) -> None:
        self._unsent += data
        self._written.set()

    def last_words(self) -> str:
        return self._said

    async def confirm(self) -> None:
        await self._worker.ping()

    async def pump_in(self) -> None:
        with suppress(LostError):
            while await self._written.wait():
                self._written.clear()
                while data := bytes(self._unsent[:CHUNK]):
                    del self._unsent[:CHUNK]
                    await self._worker.call("write", self._number, data)

    async def pump_out(self) -> None:
        with suppress(LostError):
            while isinstance(data := await self._worker.call("read", self._number), bytes):
                self.reader.feed_data(data)
            self._said = data
            await asyncio.wait([self._worker.lost], timeout=_GRACE_SECONDS)
        self.reader.feed_eof()


class ClusterSandbox:
    """It has the local sandbox's name and identity, so that the executor is no part of the study."""

    def __init__(self, local: Sandbox, roster: Roster) -> None:
        self.name, self.identity, self.enforces, self.config = local.name, local.identity, local.enforces, local.config
        self._local = local
        self._roster = roster
        self._numbers = itertools.count()

    @property
    def width(self) -> int:
        return max(1, len(self._roster.workers))

    def describe(self) -> str:
        nodes = sorted((worker.node.address, worker.node.cpus) for worker in self._roster.workers)
        lines = [f"Ray runs harnesses on {', '.join(f'{address} ({cpus:g} CPU)' for address, cpus in nodes)}"]
        lines += [f"{node.address} is passed over: {reason}" for node, reason in self._roster.passed_over.items()]
        return "\n".join(lines)

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Streams]:
        """Workspaces and worlds are tied to this machine, and what a grader is given holds the answers."""
        travels = launch.role in ("harness", "command") and not launch.beside
        return self._on_worker(launch) if travels else self._local.start(launch)

    @asynccontextmanager
    async def _on_worker(self, launch: Launch) -> AsyncIterator[Streams]:
        worker, number = await self._roster.choose(launch), next(self._numbers)
        worker.launches.append(launch)
        streams, pumps = _Carried(worker, number), []
        starting = asyncio.create_task(worker.call("start", number, launch))
        try:
            streams.reader.feed_data(await asyncio.shield(starting))
            pumps = [asyncio.create_task(streams.pump_in()), asyncio.create_task(streams.pump_out())]
            yield streams
        finally:
            for pump in pumps:
                pump.cancel()
            worker.launches.remove(launch)
            with suppress(LostError):
                await starting  # also after a cancellation: the worker goes on, and its sandbox must not be left
                await worker.call("stop", number)
