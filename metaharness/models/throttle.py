"""How many calls may be under way: fewer after a provider's faults, and more again as calls succeed."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_AFTER_OVERLOAD, _AFTER_FAULT = 0.5, 0.9
_LEAST_GROWTH = 0.1  # for each success, so that a high limit is regained in hundreds of calls, not thousands


class Throttle:
    def __init__(self, most: int) -> None:
        self.limit = float(most)
        self._most = most
        self._running = self._busiest = self._busiest_ever = 0
        self._lowered = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def is_full(self) -> bool:
        """Whether a call has to wait because of faults."""
        return self._most > self._running >= int(self.limit)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await turn
            yield
        finally:
            self._running -= not (turn.cancel() or turn.cancelled())
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._running < int(self.limit):
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
                self._running += 1
        self._busiest = max(self._busiest, self._running)
        self._busiest_ever = max(self._busiest_ever, self._running)

    def succeeded(self) -> None:
        self.limit = min(self._most, self.limit + max(1 / self.limit, _LEAST_GROWTH))

    def failed(self, started: float, *, overloaded: bool) -> None:
        """Calls that began before the limit was last lowered say nothing about the new one.

        Only a provider that says it is overloaded takes it down to one call: stalls would then be sat out in turn.
        """
        if started >= self._lowered:
            lower = min(self.limit, self._busiest) * (_AFTER_OVERLOAD if overloaded else _AFTER_FAULT)
            self.limit = max(1, lower, 0 if overloaded else min(self.limit, self._busiest_ever / 2))
            self._lowered, self._busiest = time.monotonic(), self._running
