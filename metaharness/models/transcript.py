"""A long conversation as a trace: each request keeps only what is new, and each tool's result is an action."""

from metaharness.core.records import Json, Trace


class Transcript:
    def __init__(self) -> None:
        self._previous: dict[str, Json] = {}
        self._open_calls: dict[str, Json] = {}

    def actions(self, messages: list[dict[str, Json]]) -> Trace:
        """An action for each of the model's tool calls that these messages are the first to answer."""
        return [
            {"kind": "action", "name": call["name"], "arguments": call["arguments"], "result": said.get("content", "")}
            for said in messages
            if (call := self._open_calls.pop(said.get("tool_call_id", ""), None))
        ]

    def condensed(self, event: dict[str, Json]) -> dict[str, Json]:
        """A `model` event whose request says `after_messages` in place of what the one before it had too."""
        request, before = event["request"], self._previous
        self._previous = request
        self._open_calls |= {call["id"]: call for call in event["reply"].get("tool_calls", [])}
        known = 0
        if before and all(request.get(key) == before.get(key) for key in ("system", "tools")):
            pairs = zip(request["messages"], before["messages"], strict=False)
            same = [ours == theirs for ours, theirs in pairs]
            known = same.index(False) if False in same else len(same)
        if not known:
            return event
        rest = {key: value for key, value in request.items() if key not in ("system", "tools")}
        return event | {"request": {"after_messages": known, **rest, "messages": request["messages"][known:]}}
