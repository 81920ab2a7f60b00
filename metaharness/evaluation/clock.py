"""An episode's clock, which stops while the gateway queues or backs off."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from metaharness.errors import HarnessError


class TimedOutError(HarnessError):
    """An episode or a tool used up its time."""


class Clock:
    """Only when a call returns do we know which part of it was the model's work, so that is charged after."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._counted = 0.0
        self._counted_until = time.monotonic()
        self._pauses = 0

    @property
    def elapsed(self) -> float:
        return self._counted + (0 if self._pauses else time.monotonic() - self._counted_until)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self.charge(float("inf"))
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._counted_until = time.monotonic()

    def charge(self, seconds: float) -> None:
        """Count the last `seconds`, but no moment twice: calls may overlap."""
        now = time.monotonic()
        self._counted += min(seconds, now - self._counted_until)
        self._counted_until = now

    def check(self) -> None:
        if self.elapsed >= self._limit:
            raise TimedOutError(f"timed out after {self._limit:g}s")

    async def watch(self) -> None:
        while True:
            self.check()
            await asyncio.sleep(min(0.5, max(0.01, self._limit - self.elapsed)))
