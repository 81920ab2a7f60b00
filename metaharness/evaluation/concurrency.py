"""A task group that raises one error, not a group of them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from metaharness.errors import BudgetExhaustedError, HarnessError, UnavailableError

# Of simultaneous errors, the one that concerns more of the run must win. Any other type beats all of these.
_MILDEST_FIRST = (HarnessError, UnavailableError, BudgetExhaustedError)


def _gravity(error: BaseException) -> int:
    return next((rank for rank, kind in enumerate(_MILDEST_FIRST) if isinstance(error, kind)), 3)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise max(errors.exceptions, key=_gravity) from None
