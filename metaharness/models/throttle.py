"""Limits how many calls run at once. The limit falls after a provider's faults, and rises again as calls succeed."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

logger = logging.getLogger(__name__)

_SHRINK_AFTER_OVERLOAD = 0.5
_SHRINK_AFTER_FAULT = 0.9
_MIN_GROWTH = 0.1  # For each success, so that a high limit is regained in hundreds of calls, not thousands.


class Throttle:
    """A semaphore whose `limit` adapts, between 1 and `max_calls`."""

    def __init__(self, max_calls: int) -> None:
        self.limit = float(max_calls)
        self._max_calls = max_calls
        self._running = 0
        self._peak_since_lowered = 0
        self._peak_ever = 0
        self._lowered_at = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def is_holding_back(self) -> bool:
        """Whether a new call would have to wait only because faults have lowered the limit."""
        return int(self.limit) <= self._running < self._max_calls

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Wait for a free slot, in order of arrival, and hold it during the block."""
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.append(admitted)
        self._admit_waiting()
        try:
            await admitted
            yield
        finally:
            admitted.cancel()  # This has no effect if the call was admitted.
            if not admitted.cancelled():
                self._running -= 1
            self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._waiting and self._running < int(self.limit):
            admitted = self._waiting.popleft()
            if not admitted.cancelled():
                admitted.set_result(None)
                self._running += 1
        self._peak_since_lowered = max(self._peak_since_lowered, self._running)
        self._peak_ever = max(self._peak_ever, self._running)

    def note_success(self) -> None:
        growth = max(1 / self.limit, _MIN_GROWTH)
        self.limit = min(self._max_calls, self.limit + growth)

    def note_failure(self, started_at: float, *, overloaded: bool) -> None:
        """Lower the limit after a fault in a call that began at `started_at`."""
        if started_at < self._lowered_at:  # That call says nothing about the present limit.
            return
        in_use = min(self.limit, self._peak_since_lowered)
        if overloaded:
            self.limit = max(1, in_use * _SHRINK_AFTER_OVERLOAD)
        else:
            # Only an overloaded provider takes the limit down to one call. Stalls would then be waited out one by one.
            floor = min(self.limit, self._peak_ever / 2)
            self.limit = max(1, floor, in_use * _SHRINK_AFTER_FAULT)
        self._lowered_at = time.monotonic()
        self._peak_since_lowered = self._running
        logger.debug("Lowered the limit to %d calls at once", self.limit)
