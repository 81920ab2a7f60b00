"""Running many things at once: a task group that raises one error, and the pace of their starts."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from metaharness.errors import BudgetExhaustedError, HarnessError, UnavailableError

# Of simultaneous errors, the one that concerns more of the run must win. Any other type beats all of these.
_MILDEST_FIRST = (HarnessError, UnavailableError, BudgetExhaustedError)
_SHARE = 0.9  # of the gap at which the lanes would be evenly spread
_SHORTEST_SLEEP, _LONGEST_GAP = 0.001, 0.008  # seconds


def _gravity(error: BaseException) -> int:
    return next((rank for rank, kind in enumerate(_MILDEST_FIRST) if isinstance(error, kind)), 3)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise max(errors.exceptions, key=_gravity) from None


class Pacer:
    """Spaces the starts of episodes a little. Started together, they would queue for the processor at every step."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._usual = self._next = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        now = time.monotonic()
        self._next = max(now, self._next + min(_LONGEST_GAP, _SHARE * self._usual / self._lanes))
        if self._next - now > _SHORTEST_SLEEP:
            await asyncio.sleep(self._next - now)
        started = time.monotonic()
        yield
        self._usual += (time.monotonic() - started - self._usual) / (8 if self._usual else 1)
