"""A conversation from elsewhere, and the trace that it becomes."""

import math
from dataclasses import dataclass, field
from itertools import groupby

from metaharness.core.records import Json, Trace, storable
from metaharness.models.base import Message
from metaharness.models.dialects import CHAT, MESSAGES, RESPONSES
from metaharness.models.dialects.base import text_of

_VERDICTS = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant", "agent": "assistant"}


@dataclass
class Conversation:
    """`thoughts` are by the index of their message. `grade` is what is known of how it was judged."""

    name: str
    messages: list[Message]
    input: Json = None
    answer: Json = None
    grade: dict[str, Json] = field(default_factory=dict)
    thoughts: dict[int, str] = field(default_factory=dict)
    error: str = ""
    model: str = ""

    @property
    def score(self) -> float | None:
        return as_score(self.grade.get("score"))

    def trace(self) -> Trace:
        """As in a proposer's transcript, a request has only its new messages, and a tool's result is an action."""
        asked = next((message.content for message in self.messages if message.role == "user"), "")
        events: Trace = [{"kind": "input", "input": asked if self.input is None else self.input}]
        calls: dict[str, Json] = {}
        known, said = 0, None
        for index, message in enumerate(self.messages):
            if message.role == "tool":
                events.append(
                    {"kind": "action", **calls.get(message.tool_call_id or "", {}), "result": message.content}
                )
            if message.role != "assistant":
                continue
            calls = calls | {call.id: call.model_dump(exclude={"id"}) for call in message.tool_calls}
            reply = message.model_dump(include={"tool_calls"}, exclude_defaults=True) | {"text": message.content}
            reply |= {"reasoning": [self.thoughts[index]]} if self.thoughts.get(index) else {}
            request = ({"after_messages": known} if known else {}) | {"messages": self._between(known, index)}
            events.append({"kind": "model", "request": request, "reply": reply, "model": self.model or None})
            known, said = index + 1, message.content
        if unanswered := self._between(known, len(self.messages)):
            events.append({"kind": "log", "fields": {"unanswered": unanswered}})
        events += [{"kind": "error", "message": self.error}] if self.error else []
        events.append({"kind": "answer", "answer": said if self.answer is None else self.answer})
        events += [self.grade | {"kind": "grade", "score": self.score}] if self.grade else []
        return list(storable(events))

    def _between(self, start: int, end: int) -> list[Json]:
        return [m.model_dump(exclude_defaults=True) for m in self.messages[start:end] if m.role != "tool"]


def as_score(value: Json) -> float | None:
    """Inspect AI writes C, P, I and N for correct, partly correct, incorrect and no answer."""
    try:
        score = _VERDICTS[value.lower()] if isinstance(value, str) and value.lower() in _VERDICTS else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return score if math.isfinite(score) else None


def read_messages(found: Conversation, items: list[Json]) -> Conversation:
    """Adds messages in any of the providers' dialects, or in ShareGPT's. Raises one of MALFORMED."""
    # In a run of Responses items, a call belongs to the message before it.
    for typed, run in groupby(items, _is_responses_item):
        if typed:
            found.messages += RESPONSES.conversation({"input": list(run)})[1]
            continue
        for item in run:
            role = str(item["role"] if "role" in item else item["from"]).lower()
            content = next((item[key] for key in ("content", "value", "text", "parts") if key in item), None)
            message = item | {"role": _ROLES.get(role, role), "content": content}
            found.messages += (MESSAGES if _is_anthropics(message) else CHAT).conversation({"messages": [message]})[1]
            thoughts = [b.get("thinking") for b in content if isinstance(b, dict)] if isinstance(content, list) else []
            found.thoughts[len(found.messages) - 1] = text_of([*thoughts, item.get("reasoning_content")])
    return found


def _is_responses_item(item: Json) -> bool:
    return ("call_id" in item or item.get("type") in ("message", "reasoning")) and not _is_anthropics(item)


def _is_anthropics(message: dict[str, Json]) -> bool:
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return any(isinstance(b, dict) and b.get("type") in ("tool_use", "tool_result", "thinking") for b in blocks)
