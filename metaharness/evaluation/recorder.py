"""The host's side of one episode: it serves the harness's calls, writes the trace and counts the cost."""

import asyncio
import codecs
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from metaharness.core.config import SandboxConfig
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.records import Cost, Json, Trace
from metaharness.evaluation.clock import Clock, TimedOutError
from metaharness.evaluation.concurrency import task_group
from metaharness.guest import descriptors
from metaharness.models.base import Answer, RefusedRequestError, Request, TooSlowError
from metaharness.models.caller import Caller
from metaharness.models.gateway import CallRecord, Gateway
from metaharness.models.proxy import HttpRequest, ModelProxy, refusal_answer
from metaharness.sandboxes.channel import Artifacts, Call, Channel, DiedError, Done, Failure, Job, Log
from metaharness.sandboxes.files import unpacked
from metaharness.tasks.base import Attempt, Changes, RefusedActionError

_NEGLIGIBLE = 0.1  # of the time limit


class DoubtfulTimeoutError(TimedOutError):
    """Reused replies used up much of the time, and are charged with how long they once took."""


class Recorder:
    """`program` runs a command harness in the world, given the variables that lead it to the gateway.

    The time limit is the caller's patience.
    """

    endless = False

    def __init__(
        self, limits: SandboxConfig, gateway: Gateway | None, caller: Caller, attempt: Attempt | None = None
    ) -> None:
        self._gateway = gateway
        self._caller = caller
        self._attempt = attempt
        self._limits = limits
        self._relay = ModelProxy(gateway, caller)
        self._room = limits.output
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._relayed: set[asyncio.Task[Json] | None] = set()
        self._refusals: list[str] = []
        self._reused_seconds = 0.0
        self.program: Callable[[dict[str, Json]], Awaitable[Json]] | None = None
        self.clock = Clock(caller.patience)
        self.trace: Trace = []
        self.changes = Changes()
        self.cost = Cost()
        self.costs: dict[str, Cost] = {}  # by call
        self.calls = 0

    async def perform(self, channel: Channel, operation: str, *, fork: bool = False, **arguments: Json) -> Json:
        """Run one operation in the sandbox. Raises HarnessError for whatever the harness does wrong."""
        stalled, slack = channel.stalled, self.clock.limit * _NEGLIGIBLE
        async with channel.fair():
            try:
                return await self._perform(channel, operation, fork, arguments)
            except TimedOutError as error:
                await channel.check_pulse()
                if channel.death or channel.stalled - stalled > slack:
                    raise DiedError(f"{error}, while its sandbox was not running") from None
                if self._reused_seconds > slack:
                    raise DoubtfulTimeoutError(str(error)) from None
                raise

    async def _perform(self, channel: Channel, operation: str, fork: bool, arguments: dict[str, Json]) -> Json:
        with channel.job(operation, arguments, fork=fork) as job:
            job.endless = self.endless
            async with task_group() as group:
                running = {group.create_task(self.clock.watch())}
                while not isinstance(message := await job.receive(), Done | Failure):
                    if isinstance(message, Call):
                        running.add(task := group.create_task(self._serve(job, message)))
                        task.add_done_callback(running.discard)
                    elif isinstance(message, Artifacts):
                        self._keep(message)
                    else:
                        self.note(message)
                # A request that its program has left is waited for, or its tokens would be free.
                left = {task for task in running if not task.done()}
                for task in left - self._relayed:
                    task.cancel()
        if any(map(self._caller.was_hindered, left)):  # its own limit ran out, and what it then did is not scored
            raise UnavailableError("the harness gave up on a call while the provider was failing")
        if isinstance(message, Failure):
            if message.out_of_descriptors and descriptors.are_scarce():
                raise UnavailableError("the harness reached this machine's limit on open files", "Raise `ulimit -n`.")
            raise (DiedError if message.starved else HarnessError)(self.explained(message.message))
        return message.value

    def explained(self, failure: str) -> str:
        """A program seldom ends with the words of the refusal that made it fail."""
        refusal = self._refusals[-1] if self._refusals and not self.cost.tokens else ""
        told = " ".join(refusal.split()[:4]) in failure
        return failure if told else f"{failure}\nIts call to the model was refused: {' '.join(refusal.split())}"

    def _keep(self, message: Artifacts) -> None:
        files, problem = unpacked(message.files)
        if problem:
            raise HarnessError(f"what it changed cannot be used: {problem}")
        self.changes = Changes(files, message.deleted)

    def note(self, message: Log | bytes) -> None:
        if self._room < 0:
            return
        if isinstance(message, bytes):
            self._output(self._decoder.decode(message[: self._room]))
            self._room -= len(message)
        else:
            self._room -= len(json.dumps(message.fields)) + len('{"kind": "log", "seq": 0, "fields": }')
            if self._room >= 0:
                self._add({"kind": "log", "fields": message.fields})
        if self._room < 0:
            self._output(f"\n[output and logs beyond {self._limits.output:,} bytes were dropped]")

    def _add(self, event: dict[str, Json]) -> None:
        self.trace.append(event)

    def _output(self, text: str) -> None:
        if self.trace and self.trace[-1]["kind"] == "output":
            self.trace[-1]["text"] += text
        else:
            self._add({"kind": "output", "text": text})

    async def _serve(self, job: Job, call: Call) -> None:
        """A refusal goes back to the harness. Any other error ends the episode, so it cannot be swallowed."""
        try:
            if call.service == "http":
                value = (await self._pass_on(job, call)).model_dump()
            elif call.service == "program" and self.program:
                value = await self.program(call.arguments)
            else:
                value = await (self._ask_model if call.service == "model" else self._act)(call.arguments)
            job.reply(call, value=value)
        except (RefusedRequestError, RefusedActionError) as refusal:
            job.reply(call, error=str(refusal))

    @contextmanager
    def _calling(self, shown: Callable[[], Json]) -> Iterator[None]:
        self.calls += 1
        # Set-up has no attempt, and may well read all of the train split; only its refused calls are capped.
        if (self.calls if self._attempt else len(self._refusals)) > self._limits.calls:
            raise HarnessError(f"went over the limit of {self._limits.calls} model calls in an episode")
        try:
            with self._asking(shown):
                yield
        except TooSlowError:
            self.clock.charge(self.clock.limit)
            self.clock.check()
            raise
        self.clock.check()
        if self._attempt and self.cost.tokens > self._limits.tokens:
            raise HarnessError(f"went over the limit of {self._limits.tokens:,} tokens in an episode")

    @contextmanager
    def _asking(self, shown: Callable[[], Json]) -> Iterator[None]:
        try:
            with self.clock.paused():
                yield
        except (RefusedRequestError, UnavailableError, TooSlowError, asyncio.CancelledError) as error:
            self._refusals.append(str(error))
            self._add({"kind": "model", "request": shown(), "error": str(error) or "abandoned"})
            raise

    def _count(self, exchange: CallRecord) -> None:
        self.clock.charge(exchange.waited)
        self._reused_seconds += exchange.waited * exchange.reused
        self._add(exchange.event())
        self.cost += exchange.cost
        self.costs[exchange.key] = exchange.cost

    async def _ask_model(self, arguments: dict[str, Json]) -> Json:
        with self._calling(lambda: arguments):
            if self._gateway is None:
                raise RefusedRequestError("this project has no [model]")
            exchange = await self._gateway.call(_request(arguments), self._caller)
            self._count(exchange)
        return exchange.reply.model_dump(include={"text", "tool_calls", "stop_reason"})

    async def _pass_on(self, job: Job, call: Call) -> Answer:
        self._relayed = {task for task in self._relayed if task and not task.done()} | {asyncio.current_task()}
        visit = HttpRequest(call.arguments)
        if answer := self._relay.lookup(visit):
            return answer
        try:
            with self._calling(lambda: visit.shown):
                exchange, answer = await self._relay.serve(visit, lambda part: job.reply(call, part=part))
                self._count(exchange)
        except RefusedRequestError as refusal:
            return refusal_answer(refusal)
        job.excuse(len(visit.body))
        return answer

    async def _act(self, call: dict[str, Json]) -> Json:
        name, arguments = call.get("name"), call.get("arguments")
        if self._attempt is None or not isinstance(name, str) or not isinstance(arguments, dict):
            raise RefusedActionError("no such action")
        event = {"kind": "action", "name": name, "arguments": arguments}
        try:
            result = await self._attempt.act(name, arguments)
        except (RefusedActionError, asyncio.CancelledError) as error:
            self._add(event | {"error": str(error) or "abandoned"})
            raise
        self._add(event | {"result": result})
        return result


def _request(arguments: dict[str, Json]) -> Request:
    try:
        return Request.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise RefusedRequestError(f"bad arguments to ctx.model: {place}: {first['msg']}") from None
