"""A sandbox whose guests run on a cluster's nodes. To the rest of the package it looks like the driver's own."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from metaharness.sandboxes.base import NodeLostError, Sandbox, Streams
from metaharness.sandboxes.cluster.actor import CHUNK_BYTES
from metaharness.sandboxes.cluster.node import NodeConnection
from metaharness.sandboxes.cluster.node_pool import NodePool
from metaharness.sandboxes.launch import Launch

# A node that shuts down may end its guests before its actor. Waiting this long shows whether that is happening.
_SHUTDOWN_GRACE_SECONDS = 1


class ClusterSandbox(Sandbox):
    """It has the local sandbox's name and identity, so that changing the executor does not start a new study."""

    def __init__(self, local: Sandbox, pool: NodePool) -> None:
        super().__init__(local.config)
        self.identity = local.identity
        self.enforces = local.enforces
        self.image = local.image
        self.can_join_container = local.can_join_container
        self.is_fallback = local.is_fallback
        self._local = local
        self._pool = pool
        self._guest_numbers = itertools.count()

    @property
    def machine_count(self) -> int:
        return max(1, len(self._pool.live))

    def describe(self) -> str:
        """List the nodes that are in use and those that are skipped, for `doctor`."""
        nodes = sorted((connection.node for connection in self._pool.live), key=lambda node: (node.address, node.cpus))
        in_use = ", ".join(f"{node.address} ({node.cpus:g} CPU)" for node in nodes)
        lines = [f"Ray runs harnesses on {in_use}"]
        lines += [f"{node.address} is skipped: {reason}" for node, reason in self._pool.skipped.items()]
        return "\n".join(lines)

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Streams]:
        # Only harnesses leave the driver. Workspaces and worlds need its files or containers, and graders get answers.
        if launch.role in ("harness", "command") and not launch.network_of:
            return self._start_on_node(launch)
        return self._local.start(launch)

    @asynccontextmanager
    async def _start_on_node(self, launch: Launch) -> AsyncIterator[Streams]:
        connection = await self._pool.choose(launch)
        number = next(self._guest_numbers)
        connection.launches.append(launch)
        streams = _NodeStreams(connection, number)
        pumps = []
        starting = asyncio.create_task(connection.call("start", number, launch))
        try:
            first_bytes = await asyncio.shield(starting)
            streams.reader.feed_data(first_bytes)
            pumps = [asyncio.create_task(streams.pump_input()), asyncio.create_task(streams.pump_output())]
            yield streams
        finally:
            for pump in pumps:
                pump.cancel()
            connection.launches.remove(launch)
            with suppress(NodeLostError):
                # The node finishes the start even after a cancellation here, and its guest must not be left running.
                await starting
                await connection.call("stop", number)


class _NodeStreams:
    """The `Streams` and `RemoteStreams` of a guest on a node.

    Ray does not keep the calls to an actor in order, so only one call is under way in each direction.
    """

    def __init__(self, connection: NodeConnection, number: int) -> None:
        self.reader = asyncio.StreamReader()
        self._connection = connection
        self._number = number
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._exit_message = ""

    def write(self, data: bytes) -> None:
        self._unsent += data
        self._has_unsent.set()

    def exit_message(self) -> str:
        return self._exit_message

    async def check_node(self) -> None:
        await self._connection.ping()

    async def pump_input(self) -> None:
        """Send what is written to the guest, until this task is cancelled or the node is lost."""
        with suppress(NodeLostError):
            while True:
                await self._has_unsent.wait()
                self._has_unsent.clear()
                while self._unsent:
                    chunk = bytes(self._unsent[:CHUNK_BYTES])
                    del self._unsent[:CHUNK_BYTES]
                    await self._connection.call("write", self._number, chunk)

    async def pump_output(self) -> None:
        """Feed the guest's output to `reader`, until the guest ends or the node is lost."""
        with suppress(NodeLostError):
            while True:
                received = await self._connection.call("read", self._number)
                if isinstance(received, str):
                    break
                self.reader.feed_data(received)
            self._exit_message = received
            await asyncio.wait([self._connection.lost], timeout=_SHUTDOWN_GRACE_SECONDS)
        self.reader.feed_eof()
