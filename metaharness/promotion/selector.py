"""Asks a model which of several attempts at an episode is best.

The selector reads only what the harness was given, did and answered. It never reads a grade, the grader's output or a
target. The attempts are untrusted text, so each stands between tags that hold a nonce, and a choice must repeat the
nonce. The nonce is a hash of the attempts, which therefore cannot hold it.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from metaharness.core.records import Cost, Json, Trace, as_text, digest
from metaharness.core.records.promotion import Selection, SelectionCause
from metaharness.core.resources import template
from metaharness.evaluation.outcome import last_try
from metaharness.models.base import Message, Reply, Request
from metaharness.models.caller import Caller
from metaharness.models.errors import ContextLengthError, RefusedRequestError, TooSlowError
from metaharness.models.gateway import Gateway
from metaharness.tasks.base import Task
from metaharness.tasks.graders.base import without_reasoning

_ROOMS = (120_000, 30_000, 8000, 2000)  # characters for all the attempts; the next is tried if the model cannot read it
_MAX_TOKENS = 2000
_TOKENS_TO_REASON = 500  # with a lower limit on its replies, the selector is asked for its choice alone
_TRIES = 2
_KEPT_OF_REPLY = 1000  # characters
_STEP_FIELDS = {
    "action": ("name", "arguments", "result", "error"),
    "service": ("service", "method", "path", "request", "status", "response"),
    "output": ("text",),
}


@dataclass(frozen=True)
class Attempts:
    """What a selector may know of an episode: the harness's input, and the steps and the ending of each attempt."""

    input: str
    steps: list[str]
    endings: list[str]

    @classmethod
    def read(cls, traces: Sequence[Trace], task: Task) -> "Attempts":
        own_events = [_harness_events(trace) for trace in traces]
        steps = [_steps(events) for events in own_events]
        if task.calls_harness:
            # A test stops calling once an assertion fails, so the number of its calls would give away the grade.
            calls = [[event for event in events if event["kind"] == "action"] for events in own_events]
            calls = [[event for event in events if event["arguments"] or event.get("result")] for events in calls]
            shared_count = min((len(events) for events in calls if len(events) > 1), default=1)
            steps = [_steps(events[:shared_count]) for events in calls]
        is_input_secret = task.is_conversation or task.calls_harness
        return cls(
            input="" if is_input_secret else as_text(traces[0][0]["input"]),
            steps=steps,
            endings=[_ending(events) for events in own_events],
        )

    @property
    def are_identical(self) -> bool:
        return len(set(zip(self.steps, self.endings, strict=True))) == 1

    @property
    def nonce(self) -> str:
        return digest(self.input, self.steps, self.endings)

    def shortened(self, room: int) -> "Attempts":
        """Return the attempts within about `room` characters. An ending may take half of its attempt's share."""
        share = room // len(self.steps)
        pairs = list(zip(self.steps, self.endings, strict=True))
        return Attempts(
            input=_excerpt(self.input, room // 4),
            steps=[_excerpt(steps, max(share // 2, share - len(ending))) for steps, ending in pairs],
            endings=[_excerpt(ending, max(share // 2, share - len(steps))) for steps, ending in pairs],
        )


def _harness_events(trace: Trace) -> Trace:
    """Return the events of the run's last try, up to its answer. From an error or a grade on, they are the grader's."""
    events = []
    for event in last_try(trace):
        if event["kind"] in ("error", "grade"):
            break
        if not event.get("discarded") and not event.get("setup"):
            events.append(event)
        if event["kind"] == "answer":
            break
    return events


def _steps(events: Trace) -> str:
    """Return what an attempt did, a step to a line."""
    steps: list[Json] = []
    for event in events:
        if fields := _STEP_FIELDS.get(event["kind"]):
            steps.append({event["kind"]: {name: event[name] for name in fields if name in event}})

    # A program that works in a folder, or inside the world, takes no actions. Its conversation shows what it did.
    calls = [event for event in events if event["kind"] == "model" and "reply" in event]
    if calls and not any(event["kind"] == "action" for event in events):
        last_call = max(reversed(calls), key=lambda call: len(call["request"].get("messages", ())))
        reply = {"role": "assistant", "content": last_call["reply"].get("text", "")}
        messages = [*last_call["request"].get("messages", ()), last_call["reply"] | reply]
        shown = ("role", "content", "tool_calls")
        steps = [{name: message[name] for name in shown if message.get(name)} for message in messages] + steps
    return "\n".join(map(as_text, steps))


def _ending(events: Trace) -> str:
    if not events or events[-1]["kind"] != "answer":
        return "It failed, or reached a limit, before it answered."
    lines = [f"Its answer: {as_text(events[-1]['answer'])}"]
    for name, text in events[-1].get("artifacts", {}).items():
        lines.append(f"It deleted {name}" if text is None else f"It wrote {name}:\n{text}")
    return "\n".join(lines)


def _excerpt(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[len(text) - half :]}"


class Selector:
    """Puts attempts to the model behind `gateway`. `description` is the task's, as the project file gives it."""

    def __init__(self, gateway: Gateway, description: str) -> None:
        self._gateway = gateway
        self._description = description

    def prompt_characters(self, attempts: Attempts) -> int:
        """Return the size of the request that `select` starts with."""
        request = self._request(attempts.shortened(_ROOMS[0]))
        return len(request.system or "") + len(request.messages[0].content)

    async def select(self, attempts: Attempts, caller: Caller) -> Selection:
        """Return the model's choice. If it makes none in two replies, or refuses the request, the first attempt counts.

        Raises UnavailableError if the model cannot be reached, and BudgetExhaustedError if it cannot be paid.
        """
        if attempts.are_identical:
            return Selection(attempt=1, cause="identical")
        with suppress(RefusedRequestError, TooSlowError):
            for room in _ROOMS:
                shown = attempts.shortened(room)
                with suppress(ContextLengthError):
                    selection = await self._ask(shown, caller)
                    return selection.model_copy(update={"was_shortened": selection.was_shortened or shown != attempts})
        return Selection(attempt=1, cause="no_choice")

    async def _ask(self, attempts: Attempts, caller: Caller) -> Selection:
        request = self._request(attempts)
        cost = Cost()
        for _ in range(_TRIES):
            call = await self._gateway.call(request, caller)
            cost += call.cost
            choice = _read_choice(call.reply, attempts)
            if choice:
                break
        cause: SelectionCause = "chosen" if choice else "no_choice"
        reply = call.reply.text[-_KEPT_OF_REPLY:]
        return Selection(attempt=choice or 1, cause=cause, cost=cost, reply=reply, was_shortened=call.reply.prompt_cut)

    def _request(self, attempts: Attempts) -> Request:
        nonce = attempts.nonce
        parts = [f"<task-{nonce}>\n{attempts.input}\n</task-{nonce}>"] if attempts.input else []
        for number, (steps, ending) in enumerate(zip(attempts.steps, attempts.endings, strict=True), 1):
            body = f"{steps}\n{ending}".strip()
            parts.append(f'<attempt-{nonce} number="{number}">\n{body}\n</attempt-{nonce}>')
        system = template("selector.md").render(
            description=self._description,
            count=len(attempts.steps),
            nonce=nonce,
            may_reason=self._gateway.config.max_tokens >= _TOKENS_TO_REASON,
        )
        return Request(
            system=system,
            messages=[Message(role="user", content="\n".join(parts))],
            max_tokens=_MAX_TOKENS,
            response_schema=_choice_schema(nonce) if self._gateway.config.response_schema else None,
        )


def _choice_schema(nonce: str) -> dict[str, Json]:
    """Return the schema that replaces one in the model's table, which is for the harness's replies."""
    properties = {"reason": {"type": "string"}, nonce: {"type": "integer"}}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _read_choice(reply: Reply, attempts: Attempts) -> int | None:
    """Return the last number that follows the nonce, or the number that is the whole reply, if it names an attempt."""
    text = without_reasoning(reply.text)
    marked = re.findall(rf'(?<!-){attempts.nonce}[*`" ]*:[*` ]*(?:[Aa]ttempt )?([0-9]{{1,3}})\b', text)
    numbers = marked or re.findall(r"\A([0-9]{1,3})\.?\Z", text)
    if numbers and 1 <= int(numbers[-1]) <= len(attempts.steps):
        return int(numbers[-1])
    return None
