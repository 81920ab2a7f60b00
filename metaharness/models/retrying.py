"""Carries a call through a provider's faults, and tells those from the faults of the request."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from metaharness.amounts import show_seconds
from metaharness.config import ModelConfig
from metaharness.errors import InfrastructureError, UnavailableError
from metaharness.events import Listener, Notice
from metaharness.models.base import BrokenStreamError, RejectedError, SilenceError, TooSlowError, TransientError
from metaharness.models.caller import Caller
from metaharness.models.throttle import Throttle

T = TypeVar("T")
_LONGEST_BACKOFF, _LONGEST_WAIT, _NOTICE_EVERY = 120, 900, 300  # seconds
_RATE_LIMITED_RETRIES = 4  # times as many, while other calls get through
_SILENCES = 3
_SLOWEST_PACE = 10  # tokens a second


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
        self._verdict: tuple[float, RejectedError | None] = (0.0, None)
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
            except RejectedError as rejection:
                if caller.role == "proposer" or not await self.answers(caller):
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
        """Whether the provider works, as one probe says for all who ask meanwhile. Raises if it rejects that too."""
        asked = time.monotonic()
        async with self._probing:
            if self._verdict[0] < asked:
                with suppress(TransientError, TooSlowError):
                    self._verdict = await self._probed(caller)
            when, rejection = self._verdict
        if rejection and when >= asked:
            raise rejection
        return when >= asked

    async def _probed(self, caller: Caller) -> tuple[float, RejectedError | None]:
        try:
            await self._probe(caller)
        except RejectedError as rejection:
            return time.monotonic(), rejection
        return time.monotonic(), None
