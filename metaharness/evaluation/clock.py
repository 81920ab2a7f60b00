"""An episode's clock, which stops while the gateway queues or backs off."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from metaharness.core.errors import HarnessError


class TimedOutError(HarnessError):
    """An episode or a tool used up its time."""


class Clock:
    """Only when a call returns do we know which part of it was the model's work, so that is charged after."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._counted = 0.0
        self._since = time.monotonic()
        self._pauses = 0

    @property
    def elapsed(self) -> float:
        return self._counted + (0 if self._pauses else time.monotonic() - self._since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._counted = self.elapsed
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._since = time.monotonic()

    def charge(self, seconds: float) -> None:
        self._counted += seconds

    def check(self) -> None:
        if self.elapsed >= self.limit:
            raise TimedOutError(f"timed out after {self.limit:g}s")

    async def watch(self) -> None:
        while True:
            self.check()
            await asyncio.sleep(min(0.5, max(0.01, self.limit - self.elapsed)))
