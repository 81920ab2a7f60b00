"""Serves the model calls of a proposer that is a program, and writes its transcript as our own agent's is written."""

from metaharness.core.errors import HarnessError
from metaharness.core.events import Activity
from metaharness.evaluation.bench import Bench
from metaharness.models.base import Answer, BrokenStreamError, RefusedRequestError
from metaharness.models.gateway import Gateway
from metaharness.models.proxy import HttpRequest, ModelProxy, refusal_answer
from metaharness.proposers.session import ProposerSession
from metaharness.sandboxes.channel import Call, Job

_FAILURES_IN_A_ROW = 10


class ProposerProxy:
    def __init__(self, bench: Bench, room: ProposerSession, gateway: Gateway | None) -> None:
        config = bench.config.proposer
        self._emit = bench.emit
        self._kind = config.kind
        self._room = room
        self._relay = ModelProxy(gateway, room.caller)
        # These programs make many more calls than our agent, and cannot be warned, so no default applies.
        self._most = config.turns if "turns" in config.model_fields_set else None
        self._turns = self._failures = 0

    async def serve(self, job: Job, call: Call) -> None:
        """A refusal or a broken stream goes back to the program. Any other error ends it."""
        if call.service != "http":
            return job.reply(call, error="a proposer has no world")
        visit = HttpRequest(call.arguments)
        try:
            answer = self._relay.lookup(visit) or await self._ask(job, call, visit)
        except (RefusedRequestError, BrokenStreamError) as error:
            self._room.record({"kind": "model", "request": visit.shown, "error": str(error)})
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise HarnessError(f"{_FAILURES_IN_A_ROW} model calls in a row failed: {error.problem}") from None
            if isinstance(error, BrokenStreamError):
                self._room.caller.unbroken = True
                return job.reply(call, error=error.problem)
            answer = refusal_answer(error)
        return job.reply(call, value=answer.model_dump())

    async def _ask(self, job: Job, call: Call, visit: HttpRequest) -> Answer:
        self._turns += 1
        if self._most and self._turns > self._most:
            raise HarnessError(f"the {self._kind} proposer was stopped after its {self._most} turns")
        self._emit(Activity(f"iteration {self._room.iteration}: the {self._kind} proposer's turn {self._turns}"))
        exchange, answer = await self._relay.serve(visit, lambda part: job.reply(call, part=part))
        job.excuse(len(visit.body))
        self._failures, event, transcript = 0, exchange.event(), self._room.transcript
        for action in transcript.actions(event["request"]["messages"]):
            self._room.record(action)
        self._room.record(transcript.condensed(event))
        return answer
