"""Helpers for running many things at once."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from metaharness.core.errors import BudgetExhaustedError, HarnessError, UnavailableError

# Any type of error that is not listed here is more severe than all of these.
_MILDEST_FIRST = (HarnessError, UnavailableError, BudgetExhaustedError)

_GAP_SHARE = 0.9  # of the gap at which the starts would be evenly spread
_LONGEST_GAP_SECONDS = 0.008
_SHORTEST_SLEEP_SECONDS = 0.001
_SMOOTHING = 8  # a new duration moves the running average by one part in this many


def _severity(error: BaseException) -> int:
    for severity, error_type in enumerate(_MILDEST_FIRST):
        if isinstance(error, error_type):
            return severity
    return len(_MILDEST_FIRST)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Open a task group that raises a single error: the one that concerns the most of the command."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise max(errors.exceptions, key=_severity) from None


async def run_together(*jobs: Callable[[], Awaitable[object]]) -> None:
    """Run the jobs at once. If the budget runs out for one, the others finish what they have begun before it is raised.

    Any other error cancels them all.
    """
    budget_errors: list[BudgetExhaustedError] = []

    async def run(job: Callable[[], Awaitable[object]]) -> None:
        try:
            await job()
        except BudgetExhaustedError as error:
            budget_errors.append(error)

    async with task_group() as group:
        for job in jobs:
            group.create_task(run(job))
    if budget_errors:
        raise budget_errors[0]


class Pacer:
    """Spaces out the starts of episodes. Episodes that start together would queue for the processor at every step."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._usual_seconds = 0.0
        self._next_start = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for the next free start, and time the block to learn how long an episode usually takes."""
        now = time.monotonic()
        gap = min(_LONGEST_GAP_SECONDS, _GAP_SHARE * self._usual_seconds / self._concurrency)
        self._next_start = max(now, self._next_start + gap)
        if self._next_start - now > _SHORTEST_SLEEP_SECONDS:
            await asyncio.sleep(self._next_start - now)

        started = time.monotonic()
        yield
        seconds = time.monotonic() - started
        if self._usual_seconds:
            self._usual_seconds += (seconds - self._usual_seconds) / _SMOOTHING
        else:
            self._usual_seconds = seconds
