"""A trace or a proposer's transcript as turns that a person reads in order."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from metaharness.core import amounts
from metaharness.core.records import Json, Trace, as_text
from metaharness.models.transcript import Transcript
from metaharness.report.diffs import unified


class Turn(NamedTuple):
    """`role` is a message's, `reply`, `call`, or the kind of an event."""

    role: str
    text: str
    note: str = ""


def _text(value: Json) -> str:
    """An object's texts keep their line breaks."""
    if not isinstance(value, dict) or not value:
        return as_text(value)
    texts = {name: as_text(item) for name, item in value.items()}
    return "\n".join(f"{name}:{chr(10) if chr(10) in text else ' '}{text}" for name, text in texts.items())


def _message(role: str, text: str, message: Json, note: str = "") -> Iterator[Turn]:
    calls = message.get("tool_calls", [])
    if text or not calls:
        yield Turn(role, text, note)
    for call in calls:
        yield Turn("call", _text(call["arguments"]), call["name"])


def _usage(event: Json) -> str:
    usage, ending = event.get("usage"), event["reply"].get("stop_reason")
    facts = [
        usage and f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out",
        event.get("usd") and amounts.show_dollars(event["usd"]),
        event.get("seconds") and f"{event['seconds']:.2f}s",
        event.get("reused") and "reused",
        ending in ("length", "refusal") and f"ended by {ending}",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _exchange(event: Json, shown: list[Turn]) -> Iterator[Turn]:
    """A request that carries a conversation on repeats the last reply and its tools' results."""
    request = event["request"]
    messages, goes_on = request["messages"], "after_messages" in request
    if request.get("system"):
        yield Turn("system", request["system"])
    if request.get("tools"):
        yield Turn("tools", ", ".join(tool["name"] for tool in request["tools"]))
    asked = [turn for said in messages for turn in _message(said["role"], said.get("content", ""), said)]
    known = {(turn.role.replace("reply", "assistant"), turn.text) for turn in shown} if goes_on else set()
    repeats = [(turn.role, turn.text) in known and turn.role != "user" for turn in asked]
    if goes_on and not any(repeats):
        yield Turn("again", f"The last request's first {request['after_messages']} messages")
    yield from (turn for turn, repeated in zip(asked, repeats, strict=True) if not repeated)
    yield from _message("reply", event["reply"].get("text", ""), event["reply"], _usage(event))


def _other(event: Json, shown: list[Turn]) -> Iterator[Turn]:
    kind, rest = event["kind"], {name: value for name, value in event.items() if name not in ("kind", "seq")}
    if kind == "model":
        yield Turn("request", json.dumps(event.get("request"), indent=1, ensure_ascii=False))
        yield Turn("error", as_text(event.get("error")))
    elif kind == "action":
        if (call := Turn("call", _text(event["arguments"]), event["name"])) not in shown:
            yield call
        yield Turn("error" if "error" in event else "tool", _text(rest.get("error", rest.get("result"))), event["name"])
    elif kind == "answer":
        yield Turn("answer", _text(event["answer"]))
        for name, text in event.get("artifacts", {}).items():
            yield Turn("file", "[deleted]" if text is None else text, name)
    else:
        main = {"input": "input", "log": "fields", "output": "text", "error": "message"}.get(kind)
        yield (
            Turn(kind, _text(rest.pop(main)), _text(rest) if rest else "") if main in rest else Turn(kind, _text(rest))
        )


def turns(trace: Trace, before: Trace | None = None) -> list[Turn]:
    """`before` is what came earlier and is shown elsewhere."""
    transcript, found, recent = Transcript(), list[Turn](), list[Turn]()
    for place, event in enumerate([*(before or []), *trace], -len(before or [])):
        if event["kind"] == "model" and "reply" in event:
            event = event if "after_messages" in event["request"] else transcript.condensed(event)
            recent = new = list(_exchange(event, recent))
        else:
            recent = recent + (new := list(_other(event, recent[-200:])))
        found += new if place >= 0 else []
    return found


def as_lines(shown: list[Turn]) -> str:
    """Without what differs from one run to the next."""
    headed = ((turn.role if turn.role == "reply" else f"{turn.role} {turn.note}".strip(), turn) for turn in shown)
    return "".join(f"{head}:\n" + "".join(f"  {line}\n" for line in turn.text.split("\n")) for head, turn in headed)


def parting(alignment: dict[str, Json]) -> str:
    """The first step that differs, as a patch."""

    def text(events: Trace) -> str:
        request = events[0].get("request") if events and "reply" in events[0] else None
        settings = {k: v for k, v in (request or {}).items() if k not in ("system", "messages")}
        return as_lines(turns(events[:1]) + [Turn("settings", _text(settings))] * bool(settings))

    return unified(text(alignment["a"]), text(alignment["b"]), "a", "b")
