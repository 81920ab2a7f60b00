"""Retries a call through a provider's faults, and tells those faults from the faults of the request.

The difference matters because a request's fault counts against the harness, and an outage must never become a score.
When an error does not say which it is, we send a probe: a tiny request that any working model answers.
"""

import asyncio
import logging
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
from metaharness.models.caller import Caller
from metaharness.models.errors import (
    BrokenStreamError,
    NoReplyError,
    RefusedRequestError,
    RejectedError,
    SendAgainError,
    TooSlowError,
    TransientError,
    without_provider_text,
)
from metaharness.models.throttle import Throttle

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_BACKOFF_SECONDS = 120
_MAX_RETRY_AFTER_SECONDS = 900  # If a provider asks for a longer wait, the command stops.
_NOTICE_INTERVAL_SECONDS = 300
_RATE_LIMITED_RETRY_COST = 0.25  # While other calls get through, a rate-limited call gets four times as many retries.
_TIMEOUTS_BEFORE_PROBE = 3
_SLOWEST_TOKENS_PER_SECOND = 10


class Retrier:
    """Retries the calls to one model. `probe` makes one attempt at a request that any working model answers."""

    def __init__(
        self, config: ModelConfig, slots: int, probe: Callable[[Caller], Awaitable[object]], emit: Listener
    ) -> None:
        self._config = config
        self._throttle = Throttle(slots)
        self._probe = probe
        self._emit = emit
        self._probe_lock = asyncio.Lock()
        self._last_probe_at = 0.0
        self._last_probe_error: MetaharnessError | None = None
        self._last_notice_at = -math.inf
        self._successes = 0
        self._has_recovered = False  # Whether a call has ever failed and then succeeded.

    async def run(self, attempt: Callable[[], Awaitable[T]], caller: Caller, max_tokens: int) -> tuple[T, int]:
        """Make attempts until one succeeds. Return its result and the number of retries."""
        retries = 0
        timeouts = 0
        changes_of_form = 0
        allowance_used = 0.0  # Of the model's `retries` setting.
        successes_seen = self._successes
        if self._throttle.is_holding_back:
            caller.mark_delayed()
        while True:
            try:
                return await self._attempt_once(attempt, is_retry=retries > 0), retries + changes_of_form
            except SendAgainError:
                changes_of_form += 1
                continue
            except BrokenStreamError:
                raise
            except RefusedRequestError as refusal:
                if refusal.doubtful:
                    await self._check_request_is_at_fault(refusal, caller)
                raise
            except RejectedError as rejection:
                if not await self.provider_works(caller):
                    raise
                # The key and the account work, so one request must not be able to stop the search.
                raise UnavailableError(rejection.problem) from None
            except TransientError as error:
                caller.mark_delayed()
                if isinstance(error, NoReplyError):
                    timeouts += 1
                has_only_timed_out = timeouts == retries + 1
                is_time_to_probe = has_only_timed_out and timeouts == _TIMEOUTS_BEFORE_PROBE
                if is_time_to_probe and await self._request_is_too_slow(caller, max_tokens):
                    raise TooSlowError from None
                others_succeeded = self._successes > successes_seen
                successes_seen = self._successes
                if allowance_used >= self._config.retries:
                    logger.info("Gave up on a call to %s after %d retries", self._config.name, retries)
                    raise UnavailableError(error.problem) from error
                wait = _backoff_seconds(error, allowance_used)
                self._notify(error)
                allowance_used += _RATE_LIMITED_RETRY_COST if error.overloaded and others_succeeded else 1
                retries += 1
                logger.info("Retry %d of a call to %s in %.1fs (%s)", retries, self._config.name, wait, _kind_of(error))
            caller.backoff_seconds += wait
            await asyncio.sleep(wait)

    async def provider_works(self, caller: Caller) -> bool:
        """Say whether the provider answers a probe. Raises RejectedError if it rejects the probe."""
        error = await self._probe_error(caller)
        if isinstance(error, RejectedError):
            raise error
        return not isinstance(error, TransientError | TooSlowError)

    async def _attempt_once(self, attempt: Callable[[], Awaitable[T]], *, is_retry: bool) -> T:
        async with self._throttle.slot():
            started = time.monotonic()
            try:
                result = await attempt()
            except TransientError as error:
                self._throttle.note_failure(started, overloaded=error.overloaded)
                raise
            self._throttle.note_success()
        self._successes += 1
        if is_retry:
            self._has_recovered = True
        return result

    def _notify(self, error: TransientError) -> None:
        if time.monotonic() - self._last_notice_at > _NOTICE_INTERVAL_SECONDS:
            self._last_notice_at = time.monotonic()
            self._emit(Notice(f"{without_provider_text(error)}. Trying again, with fewer calls at once."))

    async def _request_is_too_slow(self, caller: Caller, max_tokens: int) -> bool:
        """Say whether a request that keeps timing out asks for more than a working provider can write in the time."""
        if self._has_recovered:  # This provider is known to have passing faults, so this may be one of them.
            return False
        if max_tokens < caller.timeout * _SLOWEST_TOKENS_PER_SECOND:
            return False
        return await self.provider_works(caller)

    async def _check_request_is_at_fault(self, refusal: RefusedRequestError, caller: Caller) -> None:
        """Raise if the provider refuses every request.

        A model that serves only one API may refuse the probe too, so only a refusal in the same words counts.
        """
        error = await self._probe_error(caller)
        if isinstance(error, RefusedRequestError) and _without_numbers(error) == _without_numbers(refusal):
            fix = (
                "It refuses any request, so nothing was scored. "
                "Check the account and the model's settings, then run the same command again."
            )
            raise RejectedError(error.problem, fix)
        if isinstance(error, TransientError):
            raise UnavailableError(error.problem)

    async def _probe_error(self, caller: Caller) -> MetaharnessError | None:
        """Send a probe and return its error, or None if it succeeds. One probe serves all who ask while it runs."""
        asked_at = time.monotonic()
        async with self._probe_lock:
            if self._last_probe_at < asked_at:
                try:
                    await self._probe(caller)
                except (TransientError, TooSlowError, RejectedError, RefusedRequestError) as error:
                    logger.info("A probe of %s failed (%s)", self._config.name, _kind_of(error))
                    self._last_probe_error = error
                else:
                    self._last_probe_error = None
                self._last_probe_at = time.monotonic()
            return self._last_probe_error


def _backoff_seconds(error: TransientError, allowance_used: float) -> float:
    """Return how long to wait before the next attempt. Raises if the provider asks for too long a wait."""
    if error.retry_after is None:
        return min(_MAX_BACKOFF_SECONDS, 0.5 * 2**allowance_used) * random.uniform(0.75, 1.25)
    if error.retry_after > _MAX_RETRY_AFTER_SECONDS:
        problem = f"{without_provider_text(error)}, and asks for a wait of {show_seconds(error.retry_after)}"
        raise InfrastructureError(problem, "No score was affected. Run the same command again after that time.")
    return error.retry_after * random.uniform(1, 1.1)


def _without_numbers(error: MetaharnessError) -> str:
    """Return an error's text without the ids and times that differ from one request to the next."""
    return re.sub(r"[\w-]*\d[\w-]*", "", error.problem)


def _kind_of(error: MetaharnessError) -> str:
    """Describe an error for the log, which must not hold the provider's text."""
    return type(error).__name__
