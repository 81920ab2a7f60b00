"""The gateway, which is the only way to a model.

For each call it looks for a cached reply, reserves the worst-case cost from the budget, makes attempts until one
succeeds, prices the reply, caches it, and settles the reservation.
"""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial

from metaharness.core.config import ModelConfig
from metaharness.core.errors import MetaharnessError
from metaharness.core.events import Listener
from metaharness.core.keys import model_keys
from metaharness.core.records import SEALED, Cost, Json, Role
from metaharness.core.records.spending import TaskRole
from metaharness.models.adaptation import Adaptation, ModelHabits
from metaharness.models.base import Message, Model, ProxiedRequest, QueueingModel, Reply, Request, StreamSink
from metaharness.models.budget import Amounts, Budget
from metaharness.models.caller import BilledResponse, Caller, ProviderResponse
from metaharness.models.calls import CallRecord, PreparedRequest
from metaharness.models.cut_prompts import cut_prompt_notice, was_cut
from metaharness.models.errors import (
    BrokenStreamError,
    FailedAttemptError,
    NoReplyError,
    NotCachedError,
    RefusedRequestError,
    RejectedError,
    TooSlowError,
    TransientError,
    was_unsent,
    without_provider_text,
)
from metaharness.models.input_bounds import InputBounds
from metaharness.models.prices import Prices
from metaharness.models.providers.http import HttpModel
from metaharness.models.retries import Retrier
from metaharness.models.sanitising import sanitised

# A request that any working model answers.
PROBE = Request(messages=[Message(role="user", content="Reply with OK.")], max_tokens=16)

_PROBE_SECONDS = 60
_CACHED_REPLY_DELAY = 0.02  # A cached reply is held back for this many seconds, to see which calls run beside it.
_MIN_USEFUL_REPLY_TOKENS = 2000  # A proposer's reply with less room could not hold a harness.


class Gateway:
    """Makes calls to one model.

    Without a `budget`, as when an exported harness is in use, calls are priced but neither limited nor cached.
    `sampling_temperature` replaces the temperature of calls that would be greedy, so that repeated samples differ.
    The calls of a model that belongs to the task are on record under the role `charged_as`, and not their caller's.
    """

    def __init__(
        self,
        config: ModelConfig,
        model: Model,
        budget: Budget | None,
        emit: Listener = lambda event: None,
        sampling_temperature: float | None = None,
        *,
        charged_as: TaskRole | None = None,
    ) -> None:
        self.config = config
        self.model = model
        self.prices = Prices(config)
        self.input_bounds = InputBounds()
        self.sampling_temperature = sampling_temperature
        self._budget = budget
        self._charged_as = charged_as
        self._emit = emit
        self._keys = model_keys([config])
        self._is_served = isinstance(model, HttpModel)
        self._habits = ModelHabits()
        self._has_told_of_cut_prompt = False
        # Returns a request that any working model of this sort answers. An embedding model gets another.
        self.prepare_probe: Callable[[Caller], PreparedRequest] = self._prepare_chat_probe
        self._queueing_model = model if isinstance(model, QueueingModel) else None
        slots = sys.maxsize if self._queueing_model else model.slots
        self._retrier = Retrier(config, slots, self._probe, emit)

    @property
    def identity(self) -> Json:
        """All that shapes a reply, apart from the request: the model, and the settings that its table gives."""
        settings = self.config.reply_settings
        return [self.model.identity, settings] if settings else self.model.identity

    def input_bound(self, request: Request, caller: Caller) -> int:
        """Return an upper bound on the input tokens that the provider will count for a request."""
        bound_by_size = self.model.input_bound(request, caller.conversation)
        return self.input_bounds.tighten(request, bound_by_size, caller.conversation)

    async def call(self, request: Request, caller: Caller, *, cache_identity: Json = None) -> CallRecord:
        """Make one call. With a `cache_identity`, a reply cached under that is reused whatever the request says.

        The call is cached and traced as it was asked for, whatever `adaptation` makes of it on the way.
        """
        if request.files and not self.config.takes_files:
            problem = f"the {self.config.provider} provider takes only text, and this request has a picture or a PDF."
            raise RefusedRequestError(problem, "Send text, or use a model that can see, at another provider.")
        request = self._as_configured(request)
        cache_identity = cache_identity or request.json_text()
        prepare = partial(self._prepare_plain, request, caller)
        can_reuse = None
        if self._is_served:
            adaptation = Adaptation(request, self.config, self._habits)
            prepare = partial(self._prepare_adapted, adaptation, caller)
            # A resumed proposer must get every reply again, because its later turns follow from them.
            can_reuse = None if caller.role == "proposer" else adaptation.can_reuse
        record = await self._answer(request, cache_identity, prepare, caller, can_reuse)
        caller.conversation.remember(self.model.identity, request, record.reply)
        return record

    async def send(self, prepared: PreparedRequest, caller: Caller) -> CallRecord:
        """Make one call that is already in the form in which it is to be sent."""
        return await self._answer(prepared.request, prepared.cache_identity, lambda: prepared, caller)

    async def _answer(
        self,
        request: Request,
        cache_identity: Json,
        prepare: Callable[[], PreparedRequest],
        caller: Caller,
        can_reuse: Callable[[Reply], bool] | None = None,
    ) -> CallRecord:
        """Answer a call from the cache, or else from the model. `prepare` is called for each attempt."""
        key = caller.key([self.identity, cache_identity], self._temperature_of(request))
        skipped_seconds = caller.skipped_seconds
        asked_at = time.monotonic() + skipped_seconds  # On the caller's own clock.
        async with caller.exclusive(key) as has_waited:
            cached = self._take_cached(key, caller, can_reuse)
            if cached is None:
                if caller.cached_only:
                    raise NotCachedError
                if has_waited:  # The identical call that this one waited for has failed.
                    caller.mark_delayed()
                billed, retries = await self._retrier.run(
                    lambda: self._attempt(prepare(), caller, key), caller, request.max_tokens
                )
                is_own = self._is_served and not isinstance(request, ProxiedRequest)
                bound_by_size = self.model.input_bound(request, caller.conversation) if is_own else 0
                self.input_bounds.note(request, billed.response.reply, bound_by_size, caller.conversation)
                waited = caller.count_wait(time.monotonic() + skipped_seconds, billed.seconds)
                return CallRecord(self.config.name, request, key, billed, waited, retries)
        await asyncio.sleep(min(_CACHED_REPLY_DELAY, cached.seconds))
        waited = caller.count_wait(asked_at + cached.seconds, cached.seconds)
        return CallRecord(self.config.name, request, key, cached, waited, reused=True)

    def fit_to_budget(self, request: Request, caller: Caller) -> Request:
        """Return the request with the largest `max_tokens` that `affordable_max_tokens` allows."""
        input_tokens = self.input_bound(request, caller)
        max_tokens = self.affordable_max_tokens(input_tokens, request.max_tokens, caller.role)
        return request.model_copy(update={"max_tokens": max_tokens})

    def affordable_max_tokens(self, input_tokens: int, max_tokens: int, role: Role) -> int:
        """Lower `max_tokens` until the budget can pay for the call, but never so far that the reply is useless."""
        while self._budget and max_tokens > _MIN_USEFUL_REPLY_TOKENS:
            worst_cost = self.prices.worst(input_tokens, max_tokens)
            if not self._budget.short_of(Amounts.of(worst_cost), role):
                break
            max_tokens = max(_MIN_USEFUL_REPLY_TOKENS, max_tokens * 3 // 4)
        return max_tokens

    async def works(self, role: Role) -> bool:
        """Say whether the provider answers a small probe, which `role` pays for."""
        return await self._retrier.provider_works(Caller(role, timeout=_PROBE_SECONDS))

    def _as_configured(self, request: Request) -> Request:
        request = request.model_copy(update={"max_tokens": min(request.max_tokens, self.config.max_tokens)})
        is_greedy = request.temperature == 0 or (request.temperature is None and self.config.greedy_by_default)
        if is_greedy and self.sampling_temperature:
            request = request.model_copy(update={"temperature": self.sampling_temperature})
        return request

    def _prepare_plain(self, request: Request, caller: Caller) -> PreparedRequest:
        """Prepare an attempt at a request as it is."""

        async def attempt() -> ProviderResponse:
            return ProviderResponse(reply=await self.model.complete(request, caller.conversation))

        worst_cost = self.prices.worst(self.input_bound(request, caller), request.max_tokens)
        return PreparedRequest(request, attempt, worst_cost, cache_identity=None)

    def _prepare_adapted(self, adaptation: Adaptation, caller: Caller) -> PreparedRequest:
        """Prepare an attempt in the form that the model is now known to need. It may raise SendAgainError."""
        request = adaptation.next_request()
        input_tokens = self.input_bound(request, caller)
        if caller.role == "proposer":
            adaptation.limit_to(self.affordable_max_tokens(input_tokens, adaptation.ceiling, caller.role))
            request = adaptation.next_request()

        async def attempt() -> ProviderResponse:
            try:
                reply = await self.model.complete(request, caller.conversation)
            except RefusedRequestError as refusal:
                adaptation.after_refusal(request, refusal)
                raise
            return ProviderResponse(reply=adaptation.after_reply(request, reply))

        return PreparedRequest(request, attempt, self.prices.worst(input_tokens, request.max_tokens), None)

    def _prepare_chat_probe(self, caller: Caller) -> PreparedRequest:
        """The probe has the table's settings, so that a wrong one shows. It need not get as far as an answer."""
        max_tokens = min(PROBE.max_tokens + (self.config.reasoning_tokens or 0), self.config.max_tokens)
        probe = PROBE.model_copy(update={**self.config.generation_settings, "max_tokens": max_tokens})
        return self._prepare_plain(probe, caller)

    def _temperature_of(self, request: Request) -> float | None:
        """Return the temperature that decides whether episodes may share the request's reply."""
        stated: float | None = request.temperature
        if isinstance(request, ProxiedRequest):
            stated = request.options.get("temperature")
        if self.config.greedy_by_default and not stated and not request.temperature:
            return 0
        return stated

    def _take_cached(
        self, key: str, caller: Caller, can_reuse: Callable[[Reply], bool] | None
    ) -> BilledResponse | None:
        """Return the response cached under `key`, if any, and tell the budget that it is reused."""
        if self._budget is None:
            return None
        cached = caller.cached_response(key)
        if cached is None or (can_reuse and not can_reuse(cached.response.reply)):
            return None
        self._budget.reuse(cached.charge, cached.cost)
        usage = cached.response.reply.usage
        if usage is None:
            return cached
        # The user may have corrected the price since the reply was paid for.
        return cached.model_copy(update={"cost": self.prices.cost(usage)})

    async def _probe(self, caller: Caller) -> None:
        prober = Caller(caller.role, timeout=caller.timeout)
        await self._attempt(self.prepare_probe(prober), prober, key="")

    async def _attempt(self, prepared: PreparedRequest, caller: Caller, key: str) -> BilledResponse:
        """Reserve the worst case, make one attempt, and settle the reservation however the attempt ends.

        The reply is cached before it is settled. If the process is killed in between, reusing the reply settles it.
        """
        budget = self._budget
        reservation = None
        if budget:
            reservation = await budget.reserve(
                caller.role, self.config.name, prepared.worst_cost, charged_as=self._charged_as, prices=self.prices
            )
        cost: Cost | None = Cost()  # None means that we cannot know what was billed.
        try:
            pending = await self._start(prepared)
            cost = None
            started = time.monotonic()
            response = sanitised(await self._within_time_limit(pending, prepared.sink, caller), self._keys)
        except MetaharnessError as error:
            if isinstance(error, FailedAttemptError | RefusedRequestError) and error.usage:
                cost = self.prices.cost(error.usage)
            elif isinstance(error, FailedAttemptError) and error.billed and error.output_bound is not None:
                worst = prepared.worst_cost
                cost = self.prices.worst(worst.input_tokens, min(worst.output_tokens, error.output_bound))
            elif not _may_have_been_billed(error):
                cost = Cost()
            if caller.role in SEALED and isinstance(error, RejectedError):
                raise RejectedError(without_provider_text(error), error.fix) from None
            raise
        except asyncio.CancelledError as cancellation:
            if was_unsent(cancellation):
                cost = Cost()
            raise
        else:
            seconds = time.monotonic() - started
            usage = response.reply.usage
            worst_cost = reservation.cost if reservation else prepared.worst_cost
            cost = self.prices.cost(usage) if usage else worst_cost
            response = self._noting_cut_prompt(prepared.request, response)
            charge = reservation.id if reservation else None
            billed = BilledResponse(response=response, cost=cost, seconds=seconds, charge=charge)
            if budget:
                caller.cache_response(key, billed)
            return billed
        finally:
            if budget and reservation:
                budget.settle(reservation, cost)

    async def _start(self, prepared: PreparedRequest) -> Awaitable[ProviderResponse]:
        """Wait in the model's own queue, if it has one, and return the response to await."""
        if self._queueing_model is None:
            return prepared.attempt()
        return _as_response(await self._queueing_model.queue(prepared.request))

    async def _within_time_limit(
        self, pending: Awaitable[ProviderResponse], sink: StreamSink | None, caller: Caller
    ) -> ProviderResponse:
        limit = caller.timeout
        if not self.config.runs_locally:
            limit = min(limit, self.config.timeout)
        try:
            async with asyncio.timeout(limit if math.isfinite(limit) else None):
                return await pending
        except TimeoutError:
            raise self._timeout_error(limit, sink, is_callers_limit=limit == caller.timeout) from None

    def _timeout_error(self, limit: float, sink: StreamSink | None, *, is_callers_limit: bool) -> MetaharnessError:
        """Decide who is at fault for a timeout.

        A local model, or a stream that still flows, is at work, so the request is too slow. Silence tells us nothing.
        """
        is_streaming = sink is not None and time.monotonic() - sink.last_content_at < limit / 4
        if is_callers_limit and (self.config.runs_locally or is_streaming):
            return TooSlowError()
        problem = f"{self.config.name} did not answer within {limit:g}s"
        if sink and sink.started:
            return BrokenStreamError(problem)
        if is_callers_limit:
            return NoReplyError(problem, billed=True)
        return TransientError(problem, billed=True)

    def _noting_cut_prompt(self, request: Request, response: ProviderResponse) -> ProviderResponse:
        """Mark a reply whose prompt the server has shortened, as Ollama does without a word, and tell the user once."""
        usage = response.reply.usage
        if not self._is_served or usage is None or not was_cut(request, usage.input_tokens):
            return response
        if not self._has_told_of_cut_prompt:
            self._has_told_of_cut_prompt = True
            self._emit(cut_prompt_notice(self.config.name, usage.input_tokens))
        return response.model_copy(update={"reply": response.reply.model_copy(update={"prompt_cut": True})})


async def _as_response(reply: Awaitable[Reply]) -> ProviderResponse:
    return ProviderResponse(reply=await reply)


def _may_have_been_billed(error: MetaharnessError) -> bool:
    if isinstance(error, FailedAttemptError):
        return error.billed
    return isinstance(error, TooSlowError)
