"""The only way to a model: it pins it, reserves the cost, retries, prices and records each call."""

import asyncio
import json
import math
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from metaharness.core.config import ModelConfig
from metaharness.core.errors import MetaharnessError, UserError
from metaharness.core.events import Listener
from metaharness.core.keys import concealed, model_keys
from metaharness.core.records import SEALED, Cost, Json, Role, storable
from metaharness.models.base import (
    BrokenStreamError,
    Message,
    Model,
    Queueing,
    RejectedError,
    Relayed,
    Reply,
    Request,
    SilenceError,
    ToolCall,
    TooSlowError,
    TransientError,
)
from metaharness.models.budget import Amounts, Budget
from metaharness.models.caller import BilledResponse, Caller, ProviderResponse
from metaharness.models.prices import Prices
from metaharness.models.retrying import Retrier
from metaharness.models.streams import Sink

_HOLD = 0.02  # seconds for which a kept reply is held back, to see which other calls are made beside it
_LEAST_REPLY = 2000  # tokens; a proposer's reply with less room could not hold a harness
PROBE = Request(messages=[Message(role="user", content="Reply with OK.")], max_tokens=16)


@dataclass(frozen=True)
class PreparedRequest:
    """A call that is ready to go. `gist` is what makes another call the same one, and `sink` gets its stream."""

    request: Request
    attempt: Callable[[], Awaitable[ProviderResponse]]
    worst: Cost
    gist: Json
    sink: Sink | None = None


@dataclass(frozen=True)
class CallRecord:
    """`seconds` covers the attempt that succeeded, without queueing or back-off. A `reused` reply was paid earlier.

    `waited` is the part of `seconds` that no other call of its caller overlapped.
    """

    model: str
    request: Request
    key: str
    receipt: BilledResponse
    waited: float
    retries: int = 0
    reused: bool = False

    @property
    def reply(self) -> Reply:
        return self.receipt.delivery.reply

    @property
    def cost(self) -> Cost:
        return self.receipt.cost

    @property
    def seconds(self) -> float:
        return self.receipt.seconds

    def event(self) -> dict[str, Json]:
        return {
            "kind": "model",
            "request": self.request.model_dump(exclude_defaults=True),
            "reply": self.reply.model_dump(exclude_defaults=True, exclude={"usage"}),
            "usage": self.reply.usage and self.reply.usage.model_dump(exclude_defaults=True),
            "usd": self.cost.usd,
            "seconds": round(self.seconds, 3),
            "model": self.model,
        } | {name: value for name, value in (("retries", self.retries), ("reused", self.reused)) if value}


def check_priced(config: ModelConfig, section: str) -> None:
    if not Prices(config).known:
        fix = f"Add price = {{ input = ..., output = ... }} under [{section}], in USD per million tokens."
        raise UserError(f"a dollar budget needs a price for the model {config.name!r}, and none is known", fix)


def _storable(reply: Reply) -> Reply:
    """A model can produce half a character, or a number that overflows. Such arguments are kept as raw text."""
    calls = []
    for call in reply.tool_calls:
        try:
            arguments = storable(call.arguments, depth=8)  # with room for the trace's own nesting
        except ValueError:
            arguments = json.dumps(call.arguments)
        calls.append(ToolCall(id=storable(call.id), name=storable(call.name), arguments=arguments))
    try:
        reasoning = storable(reply.reasoning)
    except ValueError:
        reasoning = []
    texts = storable({"text": reply.text, "alternatives": reply.alternatives})
    return reply.model_copy(update=texts | {"tool_calls": calls, "reasoning": reasoning})


async def _delivered(reply: Awaitable[Reply]) -> ProviderResponse:
    return ProviderResponse(reply=await reply)


class Gateway:
    """Without a `budget`, as when an exported harness is in use, calls are priced and nothing more.

    `heat` is the temperature for calls that would be greedy, where repeated samples must differ.
    """

    def __init__(
        self,
        config: ModelConfig,
        model: Model,
        budget: Budget | None,
        emit: Listener = lambda event: None,
        heat: float | None = None,
    ) -> None:
        self.heat = heat
        self.config = config
        self.model = model
        self.prices = Prices(config)
        self._budget = budget
        self._queueing = model if isinstance(model, Queueing) else None
        self._keys = model_keys([config])
        self._retrier = Retrier(config, sys.maxsize if self._queueing else model.slots, self._probe, emit)

    def affordable(self, input_tokens: int, limit: int, role: Role) -> int:
        """A reply's `limit`, lowered until the budget can pay for the call, but never to less than is of use."""
        while self._budget and self._budget.short_of(Amounts.of(self.prices.worst(input_tokens, limit)), role):
            if limit <= _LEAST_REPLY:
                break
            limit = max(_LEAST_REPLY, limit * 3 // 4)
        return limit

    async def call(self, request: Request, caller: Caller, *, gist: Json = None) -> CallRecord:
        """With a `gist`, a reply that is kept under that is reused whatever the request."""
        exchange = await self.pay_for(self._order(request, caller, gist), caller)
        if exchange.reply.reasoning and exchange.reply.tool_calls:
            caller.thread.reasoning[exchange.reply.tool_calls[0].id] = exchange.reply.reasoning
        return exchange

    def _order(self, request: Request, caller: Caller, gist: Json = None) -> PreparedRequest:
        request = request.model_copy(update={"max_tokens": min(request.max_tokens, self.config.max_tokens)})
        if self.heat and (
            request.temperature == 0 or (request.temperature is None and self.config.provider == "local")
        ):
            request = request.model_copy(update={"temperature": self.heat})

        def attempt() -> Awaitable[ProviderResponse]:
            return _delivered(self.model.complete(request, caller.thread))

        worst = self.prices.worst(self.model.input_bound(request, caller.thread), request.max_tokens)
        return PreparedRequest(request, attempt, worst, gist or request.model_dump_json(exclude_defaults=True))

    async def pay_for(self, order: PreparedRequest, caller: Caller) -> CallRecord:
        request = order.request
        temperature = request.options.get("temperature") if isinstance(request, Relayed) else request.temperature
        greedy = self.config.provider == "local" and not (temperature or request.temperature)
        key = caller.key([self.model.identity, order.gist], 0 if greedy else temperature)
        asked, skipped = time.monotonic(), caller.skipped
        async with caller.alone_with(key) as has_waited:
            if not (self._budget and (receipt := caller.kept(key))):
                if has_waited:
                    caller.hindered.add(asyncio.current_task())
                attempt = partial(self._metered, order, caller, key)
                receipt, retries = await self._retrier.run(attempt, caller, request.max_tokens)
                waited = caller.waited(time.monotonic() + skipped, receipt.seconds)
                return CallRecord(self.config.name, request, key, receipt, waited, retries)
            self._budget.reuse(receipt.charge, receipt.cost)
        if usage := receipt.delivery.reply.usage:
            receipt = receipt.model_copy(update={"cost": self.prices.cost(usage)})  # the price may have been corrected
        await asyncio.sleep(min(_HOLD, receipt.seconds))
        waited = caller.waited(asked + skipped + receipt.seconds, receipt.seconds)
        return CallRecord(self.config.name, request, key, receipt, waited, reused=True)

    async def works(self, role: Role) -> bool:
        return await self._retrier.answers(Caller(role, patience=60))

    async def _probe(self, caller: Caller) -> None:
        prober = Caller(caller.role, patience=caller.patience, judging=caller.judging)
        await self._metered(self._order(PROBE, prober), prober, "")

    async def _metered(self, order: PreparedRequest, caller: Caller, key: str) -> BilledResponse:
        """The reply is kept before it is settled: after a kill in between, its reuse settles it."""
        budget = self._budget
        reservation = (
            await budget.reserve(caller.role, self.config.name, order.worst, judging=caller.judging) if budget else None
        )
        cost: Cost | None = Cost()
        try:
            work = _delivered(await self._queueing.queue(order.request)) if self._queueing else order.attempt()
            cost, started = None, time.monotonic()
            delivery = self._cleaned(await self._in_time(work, order.sink, caller))
        except MetaharnessError as error:
            if not (isinstance(error, TooSlowError) or (isinstance(error, TransientError) and error.billed)):
                cost = Cost()
            if caller.role in SEALED and isinstance(error, RejectedError):  # the provider may quote the request
                raise RejectedError(error.problem.partition(": ")[0], error.fix) from None
            raise
        else:
            seconds, usage = time.monotonic() - started, delivery.reply.usage
            cost, charge = self.prices.cost(usage) if usage else order.worst, reservation.id if reservation else None
            receipt = BilledResponse(delivery=delivery, cost=cost, seconds=seconds, charge=charge)
            if budget:
                caller.keep(key, receipt)
            return receipt
        finally:
            if budget and reservation:
                budget.settle(reservation, cost)

    async def _in_time(self, work: Awaitable[ProviderResponse], sink: Sink | None, caller: Caller) -> ProviderResponse:
        """A local model, or a stream that still flows, is at work. Of silence we cannot tell."""
        is_local = self.config.provider == "local"
        limit = min(caller.patience, math.inf if is_local else self.config.timeout)
        try:
            async with asyncio.timeout(limit if math.isfinite(limit) else None):
                return await work
        except TimeoutError:
            is_callers = limit == caller.patience
            if is_callers and (is_local or (sink and time.monotonic() - sink.heard < limit / 4)):
                raise TooSlowError from None
            problem = f"{self.config.name} did not answer within {limit:g}s"
            if sink and sink.started:
                raise BrokenStreamError(problem) from None
            raise (SilenceError if is_callers else TransientError)(problem, billed=True) from None

    def _cleaned(self, delivery: ProviderResponse) -> ProviderResponse:
        """A proxy may put the key that it was sent into its reply."""
        delivery = delivery.model_copy(update={"reply": _storable(delivery.reply)})
        return ProviderResponse.model_validate(concealed(delivery.model_dump(), self._keys)) if self._keys else delivery
