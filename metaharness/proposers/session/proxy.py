"""Serves a program's calls to the model and to the host's tools, and writes them to its transcript as our agent's."""

import asyncio

from metaharness.core.errors import HarnessError
from metaharness.core.events import Activity
from metaharness.models.base import HttpResponse
from metaharness.models.calls import CallRecord
from metaharness.models.errors import BrokenStreamError, RefusedRequestError
from metaharness.models.proxy import HttpRequest, ModelProxy, refusal_response
from metaharness.models.transcript import Transcript
from metaharness.proposers.session import ProposerSession
from metaharness.proposers.session.tools import HOST_TOOLS, use_host_tool
from metaharness.proposers.tools.arguments import parse_arguments
from metaharness.sandboxes.channel import Job
from metaharness.sandboxes.messages import Call

_MAX_FAILURES_IN_A_ROW = 10
_MAX_RECORDED_CHARACTERS = 16_000  # Of a tool's result.


class ProposerProxy:
    """Wraps the model proxy with a proposer's limits on turns and on failures."""

    def __init__(self, session: ProposerSession) -> None:
        config = session.config
        self._session = session
        self._model_proxy = ModelProxy(session.resources.gateway, session.caller)
        self._condenser = Transcript()
        # Programs make many more calls than our agent does and cannot be warned, so the default `turns` does not apply.
        self._max_turns = config.turns if "turns" in config.model_fields_set else None
        self._one_tool_at_a_time = asyncio.Lock()
        self._turns = 0
        self._failures_in_a_row = 0

    async def serve(self, job: Job, call: Call) -> None:
        """Answer one call. A refusal or a broken stream goes back to the program, and any other error ends it."""
        if call.service != "http":
            async with self._one_tool_at_a_time:
                await self._use_tool(job, call)
            return
        http = HttpRequest(call.arguments)
        try:
            response = self._model_proxy.answer_without_model(http) or await self._call_model(job, call, http)
        except RefusedRequestError as error:
            self._note_failure(http, error)
            job.reply(call, value=refusal_response(error).model_dump())
        except BrokenStreamError as error:
            self._note_failure(http, error)
            self._session.caller.buffer_streams = True  # From now on the gateway can retry a broken stream itself.
            job.reply(call, error=error.problem)
        else:
            job.reply(call, value=response.model_dump())

    async def _use_tool(self, job: Job, call: Call) -> None:
        """Answer `proposer-tool`, whose requests have the form of a harness's actions in a world."""
        session = self._session
        name = call.arguments.get("name")
        if not isinstance(name, str) or name not in HOST_TOOLS:
            job.reply(call, error=f"a proposer has no world, and its only tools here are {' and '.join(HOST_TOOLS)}")
            return
        arguments = call.arguments.get("arguments")
        try:
            request = parse_arguments(HOST_TOOLS[name], arguments)
            result = await use_host_tool(session, request, page=session.context.sandbox.output)
        except HarnessError as error:
            if session.sandbox_is_lost:
                raise
            job.reply(call, error=str(error))
            result = f"Error: {error}"
        else:
            job.reply(call, value=result)
        recorded = result[:_MAX_RECORDED_CHARACTERS]
        session.transcript.write({"kind": "action", "name": name, "arguments": arguments, "result": recorded})

    async def _call_model(self, job: Job, call: Call, http: HttpRequest) -> HttpResponse:
        self._start_turn()
        record, response = await self._model_proxy.serve(http, lambda part: job.reply(call, part=part))
        job.refund_bytes(len(http.body))
        self._failures_in_a_row = 0
        self._write_to_transcript(record)
        return response

    def _start_turn(self) -> None:
        session = self._session
        kind = session.config.kind
        self._turns += 1
        if self._max_turns and self._turns > self._max_turns:
            raise HarnessError(f"the {kind} proposer was stopped after its {self._max_turns} turns")
        session.context.emit(
            Activity(f"iteration {session.workspace.iteration}: the {kind} proposer's turn {self._turns}")
        )

    def _write_to_transcript(self, record: CallRecord) -> None:
        event = record.event()
        for action in self._condenser.actions(event["request"]["messages"]):
            self._session.transcript.write(action)
        self._session.transcript.write(self._condenser.condensed(event))

    def _note_failure(self, http: HttpRequest, error: RefusedRequestError | BrokenStreamError) -> None:
        self._session.transcript.write({"kind": "model", "request": http.trace_request, "error": str(error)})
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
            raise HarnessError(f"{_MAX_FAILURES_IN_A_ROW} model calls in a row failed: {error.problem}") from None
