"""The host's side of one episode: it serves the harness's calls, writes the trace and counts the cost."""

import asyncio
import codecs
import json

from pydantic import ValidationError

from metaharness.errors import HarnessError, UnavailableError
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import Clock
from metaharness.evaluation.concurrency import task_group
from metaharness.guest.wire import Kind
from metaharness.models.base import RefusedRequestError, Request, Thread
from metaharness.records import Cost, Json, Role, Trace
from metaharness.sandboxes.channel import Call, Channel, DiedError, Done, Failure, Job, Log
from metaharness.tasks.base import Attempt, RefusedActionError


class Recorder:
    def __init__(self, bench: Bench, role: Role, timeout: float, attempt: Attempt | None = None) -> None:
        self._bench = bench
        self._role = role
        self._attempt = attempt
        self._limits = bench.config.sandbox
        self._thread = Thread()
        self._room = self._limits.output
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.clock = Clock(timeout)
        self.trace: Trace = []
        self.cost = Cost()
        self.calls = 0
        self._refusals = 0

    async def perform(self, channel: Channel, operation: str, *, fork: bool = False, **arguments: Json) -> Json:
        """Run one operation in the sandbox. Raises HarnessError for whatever the harness does wrong."""
        with channel.job(operation, arguments, fork=fork) as job:
            async with task_group() as group:
                running = {group.create_task(self.clock.watch())}
                while not isinstance(message := await job.receive(), Done):
                    if isinstance(message, Failure):
                        raise (DiedError if message.starved else HarnessError)(message.message)
                    if isinstance(message, Call):
                        running.add(task := group.create_task(self._serve(job, message)))
                        task.add_done_callback(running.discard)
                    else:
                        self._note(message)
                for task in running:
                    task.cancel()
        return message.value

    def _note(self, message: Log | bytes) -> None:
        if self._room < 0:
            return
        if isinstance(message, bytes):
            self._output(self._decoder.decode(message[: self._room]))
            self._room -= len(message)
        else:
            self._room -= len(json.dumps(message.fields)) + len('{"kind": "log", "seq": 0, "fields": }')
            if self._room >= 0:
                self.trace.append({"kind": "log", "fields": message.fields})
        if self._room < 0:
            self._output(f"\n[output and logs beyond {self._limits.output:,} bytes were dropped]")

    def _output(self, text: str) -> None:
        if self.trace and self.trace[-1]["kind"] == "output":
            self.trace[-1]["text"] += text
        else:
            self.trace.append({"kind": "output", "text": text})

    async def _serve(self, job: Job, call: Call) -> None:
        """A refusal goes back to the harness. Any other error ends the episode, so it cannot be swallowed."""
        try:
            serve = self._ask_model if call.service == "model" else self._act
            job.send(Kind.MESSAGE, {"id": call.id, "value": await serve(call.arguments)})
        except (RefusedRequestError, RefusedActionError) as refusal:
            job.send(Kind.MESSAGE, {"id": call.id, "error": str(refusal)})

    async def _ask_model(self, arguments: dict[str, Json]) -> Json:
        self.calls += 1
        # Set-up has no attempt, and may well read all of the train split; only its refused calls are capped.
        if (self.calls if self._attempt else self._refusals) > self._limits.calls:
            raise HarnessError(f"went over the limit of {self._limits.calls} model calls in an episode")
        try:
            if self._bench.gateway is None:
                raise RefusedRequestError("this project has no [model]")
            request = _request(arguments)
            with self.clock.paused():
                exchange = await self._bench.gateway.call(request, self._thread, self._role)
                self.clock.charge(exchange.seconds)
        except (RefusedRequestError, UnavailableError, asyncio.CancelledError) as error:
            self._refusals += 1
            self.trace.append({"kind": "model", "request": arguments, "error": str(error) or "abandoned"})
            raise
        self.trace.append(exchange.event())
        self.cost += exchange.cost
        self.clock.check()
        if self._attempt and self.cost.tokens > self._limits.tokens:
            raise HarnessError(f"went over the limit of {self._limits.tokens:,} tokens in an episode")
        return exchange.reply.model_dump(include={"text", "tool_calls", "stop_reason"})

    async def _act(self, call: dict[str, Json]) -> Json:
        name, arguments = call.get("name"), call.get("arguments")
        if self._attempt is None or not isinstance(name, str) or not isinstance(arguments, dict):
            raise RefusedActionError("no such action")
        event = {"kind": "action", "name": name, "arguments": arguments}
        try:
            result = await self._attempt.act(name, arguments)
        except RefusedActionError as refusal:
            self.trace.append(event | {"error": str(refusal)})
            raise
        self.trace.append(event | {"result": result})
        return result


def _request(arguments: dict[str, Json]) -> Request:
    try:
        return Request.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise RefusedRequestError(f"bad arguments to ctx.model: {place}: {first['msg']}") from None
