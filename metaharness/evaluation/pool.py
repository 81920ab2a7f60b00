"""The sandboxes that one harness's episodes share. Each is started when it is first needed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from metaharness.core.errors import HarnessError
from metaharness.evaluation.harness import BuiltHarness
from metaharness.sandboxes.channel import Channel, JobDiedError


@dataclass
class _Slot:
    """Room for one sandbox. Closing `stack` ends the sandbox."""

    channel: Channel | None = None
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    running_episodes: int = 0

    @property
    def is_empty(self) -> bool:
        if self.starting.locked():
            return False
        return self.channel is None or self.channel.end_reason is not None


class SandboxPool:
    """Hands out the least busy of a harness's sandboxes, and replaces one that has died.

    `build` starts a sandbox and builds the harness in it. `size` returns how many sandboxes are useful, which can
    change as a cluster's machines come and go.
    """

    def __init__(self, build: Callable[[], AbstractAsyncContextManager[BuiltHarness]], size: Callable[[], int]) -> None:
        self._build = build
        self._size = size
        self._slots: list[_Slot] = []
        self._build_error: HarnessError | None = None

    def adopt(self, channel: Channel, stack: AsyncExitStack) -> None:
        """Take over a sandbox in which the harness is already built. Closing `stack` must end it."""
        self._slots.append(_Slot(channel, stack))

    async def start_one(self) -> None:
        """Make sure that a sandbox is running, so that a harness which cannot be built fails now."""
        async with self.channel():
            pass

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[Channel]:
        """Lend a sandbox's channel for one episode."""
        size = self._size()
        while len(self._slots) < size:
            self._slots.append(_Slot())
        useful = sorted(self._slots, key=lambda slot: slot.is_empty)[:size]  # those with a sandbox come first
        slot = min(useful, key=lambda slot: slot.running_episodes)
        slot.running_episodes += 1
        try:
            yield await self._ensure_running(slot)
        finally:
            slot.running_episodes -= 1

    async def _ensure_running(self, slot: _Slot) -> Channel:
        async with slot.starting:
            if self._build_error:
                raise self._build_error
            if slot.channel is None or slot.channel.end_reason:
                await slot.stack.aclose()
                try:
                    built = await slot.stack.enter_async_context(self._build())
                except JobDiedError:
                    raise  # a death may not be the harness's fault, so the next episode tries again
                except HarnessError as error:
                    self._build_error = error
                    raise
                slot.channel = built.channel
            return slot.channel

    async def close(self) -> None:
        """End every sandbox."""
        async with AsyncExitStack() as closing:
            for slot in self._slots:
                closing.push_async_exit(slot.stack)
