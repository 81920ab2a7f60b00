"""Running many things at once: a task group that raises one error, how many episodes fit, and their pace."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil

from metaharness.core.config import Config
from metaharness.core.errors import BudgetExhaustedError, HarnessError, UnavailableError
from metaharness.core.events import Listener, Notice
from metaharness.guest import descriptors

# Of simultaneous errors, the one that concerns more of the run must win. Any other type beats all of these.
_MILDEST_FIRST = (HarnessError, UnavailableError, BudgetExhaustedError)
_SHARE = 0.9  # of the gap at which the lanes would be evenly spread
_SHORTEST_SLEEP, _LONGEST_GAP = 0.001, 0.008  # seconds
# Open files. A sandbox takes three, a model call one, and a world's client keeps up to 25 connections to Docker.
_FOR_COMMAND = 64  # the archive, proposers and shared sandboxes
_FOR_FORKED_EPISODE, _FOR_ISOLATED_EPISODE, _FOR_WORLD = 4, 8, 32


def _gravity(error: BaseException) -> int:
    return next((rank for rank, kind in enumerate(_MILDEST_FIRST) if isinstance(error, kind)), 3)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise max(errors.exceptions, key=_gravity) from None


class EpisodeSlots:
    """Keeps the episodes of all of a command's evaluations within the limit on open files."""

    def __init__(self) -> None:
        descriptors.raise_limit(descriptors.AMPLE)
        self._slots: asyncio.Semaphore | None = None

    def slot(self, config: Config, emit: Listener, *, has_world: bool) -> asyncio.Semaphore:
        """Returns what an episode holds while it runs. The first call says so if `concurrency` does not fit."""
        if self._slots is None:
            each = _FOR_ISOLATED_EPISODE if config.isolated else _FOR_FORKED_EPISODE
            if has_world:
                each += _FOR_WORLD
            reserved = psutil.Process().num_fds() + _FOR_COMMAND
            wanted = config.search.concurrency
            needed = reserved + wanted * each
            limit = descriptors.raise_limit(needed)
            count = max(1, (limit - reserved) // each)
            if count < wanted:
                emit(
                    Notice(
                        f"Episodes run {count} at a time, because only {limit:,} files may be open. "
                        f"`concurrency = {wanted}` under [search] needs `ulimit -n {needed}` or more."
                    )
                )
            self._slots = asyncio.Semaphore(count)
        return self._slots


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
