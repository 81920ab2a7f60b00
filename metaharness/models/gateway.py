"""The only way to a model: it pins it, reserves the cost, retries, prices and records each call."""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from metaharness.config import ModelConfig
from metaharness.errors import InfrastructureError, MetaharnessError, UnavailableError, UserError
from metaharness.models.base import BrokenStreamError, Model, Reply, Request, Thread, ToolCall, TransientError
from metaharness.models.budget import Amounts, Budget
from metaharness.models.prices import Prices
from metaharness.records import SEALED, Cost, Json, Role, storable

_LONGEST_WAIT = 120
_LEAST_REPLY = 2000  # tokens; a proposer's reply with less room could not hold a harness
_Attempt = Callable[[], Awaitable[Reply]]


@dataclass(frozen=True)
class Exchange:
    """`seconds` covers the attempt that succeeded, without queueing or back-off."""

    model: str
    request: Request
    reply: Reply
    cost: Cost
    seconds: float
    retries: int

    def event(self) -> dict[str, Json]:
        return {
            "kind": "model",
            "request": self.request.model_dump(exclude_defaults=True),
            "reply": self.reply.model_dump(exclude_defaults=True, exclude={"usage"}),
            "usage": self.reply.usage and self.reply.usage.model_dump(exclude_defaults=True),
            "usd": self.cost.usd,
            "seconds": round(self.seconds, 3),
            "model": self.model,
        } | ({"retries": self.retries} if self.retries else {})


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


class Gateway:
    """Without a `budget`, as when an exported harness is in use, calls are priced and nothing more.

    `heat` is the temperature for calls that would be greedy, where repeated samples must differ.
    """

    def __init__(self, config: ModelConfig, model: Model, budget: Budget | None, heat: float | None = None) -> None:
        self.heat = heat
        self.config = config
        self.model = model
        self.prices = Prices(config)
        self._budget = budget
        self._slots = asyncio.Semaphore(model.slots)

    def affordable(self, input_tokens: int, limit: int, role: Role) -> int:
        """A reply's `limit`, lowered until the budget can pay for the call, but never to less than is of use."""
        while self._budget and self._budget.short_of(Amounts.of(self.prices.worst(input_tokens, limit)), role):
            if limit <= _LEAST_REPLY:
                break
            limit = max(_LEAST_REPLY, limit * 3 // 4)
        return limit

    async def call(self, request: Request, thread: Thread, role: Role) -> Exchange:
        request = request.model_copy(update={"max_tokens": min(request.max_tokens, self.config.max_tokens)})
        if self.heat and (
            request.temperature == 0 or (request.temperature is None and self.config.provider == "local")
        ):
            request = request.model_copy(update={"temperature": self.heat})
        worst = self.prices.worst(self.model.input_bound(request, thread), request.max_tokens)
        exchange = await self.pay_for(partial(self.model.complete, request, thread), request, worst, role)
        if exchange.reply.reasoning and exchange.reply.tool_calls:
            thread.reasoning[exchange.reply.tool_calls[0].id] = exchange.reply.reasoning
        return exchange

    async def pay_for(self, attempt: _Attempt, request: Request, worst: Cost, role: Role) -> Exchange:
        retries = 0
        while True:
            try:
                async with self._slots:
                    reply, cost, seconds = await self._metered(attempt, worst, role)
                return Exchange(self.config.name, request, reply, cost, seconds, retries)
            except BrokenStreamError:
                raise
            except TransientError as error:
                if retries == self.config.retries:
                    raise UnavailableError(error.problem) from error
                backoff = 0.5 * 2**retries * random.uniform(0.75, 1.25)
                await asyncio.sleep(min(_LONGEST_WAIT, backoff if error.retry_after is None else error.retry_after))
                retries += 1

    async def _metered(self, attempt: _Attempt, worst: Cost, role: Role) -> tuple[Reply, Cost, float]:
        reservation = await self._budget.reserve(role, self.config.name, worst) if self._budget else None
        cost, started = None, time.monotonic()
        try:
            reply = _storable(await attempt())
            cost = self.prices.cost(reply.usage) if reply.usage else worst
            return reply, cost, time.monotonic() - started
        except MetaharnessError as error:
            if not (isinstance(error, TransientError) and error.billed):
                cost = Cost()
            if role in SEALED and type(error) is InfrastructureError:  # the provider may quote the request
                raise InfrastructureError(error.problem.partition(": ")[0], error.fix) from None
            raise
        finally:
            if self._budget and reservation:
                self._budget.settle(reservation, cost)
