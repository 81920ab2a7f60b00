"""The sandboxes that one harness's episodes share: as many as are useful, each started when it is first needed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from metaharness.core.errors import HarnessError
from metaharness.sandboxes.channel import Channel, DiedError


@dataclass
class _Place:
    channel: Channel | None = None
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    episodes: int = 0

    @property
    def vacant(self) -> bool:
        return (self.channel is None or self.channel.death is not None) and not self.starting.locked()


class Pool:
    """`build` starts a sandbox and builds the harness in it. `width` may change, as workers come and go."""

    def __init__(
        self, build: Callable[[], AbstractAsyncContextManager[tuple[Channel, bool]]], width: Callable[[], int]
    ) -> None:
        self._build = build
        self._width = width
        self._places: list[_Place] = []
        self._broken: HarnessError | None = None

    def adopt(self, channel: Channel, stack: AsyncExitStack) -> None:
        """Take over a sandbox in which the harness is built already, and what ends it."""
        self._places.append(_Place(channel, stack))

    async def warm(self) -> None:
        async with self.channel():
            pass

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[Channel]:
        width = self._width()
        self._places += [_Place() for _ in range(width - len(self._places))]
        useful = sorted(self._places, key=lambda place: place.vacant)[:width]
        place = min(useful, key=lambda place: place.episodes)
        place.episodes += 1
        try:
            yield await self._running(place)
        finally:
            place.episodes -= 1

    async def _running(self, place: _Place) -> Channel:
        async with place.starting:
            if self._broken:
                raise self._broken
            if place.channel is None or place.channel.death:
                await place.stack.aclose()
                try:
                    place.channel, _ = await place.stack.enter_async_context(self._build())
                except HarnessError as error:
                    self._broken = self._broken if isinstance(error, DiedError) else error
                    raise
            return place.channel

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for place in self._places:
                closing.push_async_exit(place.stack)
