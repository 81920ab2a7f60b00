"""Carries a call through a provider's faults, and tells those from the faults of the request."""

import asyncio
import math
import random
import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from metaharness.core.amounts import show_seconds
from metaharness.core.config import ModelConfig
from metaharness.core.errors import InfrastructureError, MetaharnessError, UnavailableError
from metaharness.core.events import Listener, Notice
from metaharness.models.base import (
    BrokenStreamError,
    RefusedRequestError,
    RejectedError,
    SilenceError,
    TooSlowError,
    TransientError,
)
from metaharness.models.caller import Caller
from metaharness.models.throttle import Throttle

T = TypeVar("T")
_LONGEST_BACKOFF, _LONGEST_WAIT, _NOTICE_EVERY = 120, 900, 300  # seconds
_RATE_LIMITED_RETRIES = 4  # times as many, while other calls get through
_SILENCES = 3
_SLOWEST_PACE = 10  # tokens a second


def _wording(error: MetaharnessError) -> str:
    """Without ids and times."""
    return re.sub(r"[\w-]*\d[\w-]*", "", error.problem)


class Retrier:
    """`probe` makes one attempt at a request that any working model answers."""

    def __init__(
        self, config: ModelConfig, slots: int, probe: Callable[[Caller], Awaitable[object]], emit: Listener
    ) -> None:
        self.throttle = Throttle(slots)
        self._config = config
        self._probe = probe
        self._emit = emit
        self._probing = asyncio.Lock()
        self._verdict: tuple[float, MetaharnessError | None] = (0.0, None)
        self._successes = 0
        self._recovered = False  # whether a call has ever failed and then succeeded
        self._noticed = -math.inf

    async def run(self, attempt: Callable[[], Awaitable[T]], caller: Caller, tokens: int) -> tuple[T, int]:
        """Returns the number of retries too. `tokens` is the longest that the reply may be."""
        retries = silences = 0
        used, successes = 0.0, self._successes
        if self.throttle.is_full:
            caller.hindered.add(asyncio.current_task())
        while True:
            try:
                return await self._once(attempt, retried=retries > 0), retries
            except BrokenStreamError:
                raise
            except RefusedRequestError as refusal:
                if refusal.doubtful:
                    await self._confirm(refusal, caller)
                raise
            except RejectedError as rejection:
                if not await self.answers(caller):
                    raise
                # The key and the account work, so one request must not be able to stop the search.
                raise UnavailableError(rejection.problem) from None
            except TransientError as error:
                caller.hindered.add(asyncio.current_task())
                silences += isinstance(error, SilenceError)
                is_long = tokens >= caller.patience * _SLOWEST_PACE and not self._recovered
                if silences == retries + 1 == _SILENCES and is_long and await self.answers(caller):
                    raise TooSlowError from None
                alive, successes = self._successes > successes, self._successes
                if used >= self._config.retries:
                    raise UnavailableError(error.problem) from error
                wait = self._wait(error, used)
                used += 1 / _RATE_LIMITED_RETRIES if error.overloaded and alive else 1
                retries += 1
            caller.backed_off += wait
            await asyncio.sleep(wait)

    async def _once(self, attempt: Callable[[], Awaitable[T]], *, retried: bool) -> T:
        async with self.throttle.slot():
            started = time.monotonic()
            try:
                value = await attempt()
            except TransientError as error:
                self.throttle.failed(started, overloaded=error.overloaded)
                raise
            self.throttle.succeeded()
        self._successes += 1
        self._recovered |= retried
        return value

    def _wait(self, error: TransientError, used: float) -> float:
        cause = error.problem.partition(": ")[0]  # the provider's own words may quote a held-out episode
        if error.retry_after is not None and error.retry_after > _LONGEST_WAIT:
            problem = f"{cause}, and asks for a wait of {show_seconds(error.retry_after)}"
            raise InfrastructureError(problem, "Nothing was scored against it. Run the same command again after that.")
        if time.monotonic() - self._noticed > _NOTICE_EVERY:
            self._noticed = time.monotonic()
            self._emit(Notice(f"{cause}. Trying again, with fewer calls at once."))
        if error.retry_after is not None:
            return error.retry_after * random.uniform(1, 1.1)
        return min(_LONGEST_BACKOFF, 0.5 * 2**used) * random.uniform(0.75, 1.25)

    async def answers(self, caller: Caller) -> bool:
        """Whether the provider works. Raises if it rejects the probe."""
        failure = await self._probed(caller)
        if isinstance(failure, RejectedError):
            raise failure
        return not isinstance(failure, TransientError | TooSlowError)

    async def _confirm(self, refusal: RefusedRequestError, caller: Caller) -> None:
        """Raises unless the request is to blame. A model that serves only one API may refuse the probe too."""
        failure = await self._probed(caller)
        if isinstance(failure, RefusedRequestError) and _wording(failure) == _wording(refusal):
            fix = "It refuses any request, so nothing was scored. Check the account, then run the same command again."
            raise RejectedError(failure.problem, fix)
        if isinstance(failure, TransientError):
            raise UnavailableError(failure.problem)

    async def _probed(self, caller: Caller) -> MetaharnessError | None:
        """One probe serves all who ask meanwhile."""
        asked = time.monotonic()
        async with self._probing:
            if self._verdict[0] < asked:
                failure: MetaharnessError | None = None
                try:
                    await self._probe(caller)
                except (TransientError, TooSlowError, RejectedError, RefusedRequestError) as error:
                    failure = error
                self._verdict = time.monotonic(), failure
            return self._verdict[1]
