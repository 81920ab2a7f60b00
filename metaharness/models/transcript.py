"""Shortens the trace of a long conversation: each request shows only what is new, and tool results become actions."""

from metaharness.core.records import Json, Trace

_Event = dict[str, Json]
_REPEATED_KEYS = ("system", "tools")


class Transcript:
    """Follows one conversation's `model` events, in order."""

    def __init__(self) -> None:
        self._previous_request: dict[str, Json] = {}
        self._unanswered_calls: dict[str, Json] = {}  # The model's tool calls, by id.

    def actions(self, messages: list[dict[str, Json]]) -> Trace:
        """Return an `action` event for each of the model's tool calls that these messages are the first to answer."""
        actions: Trace = []
        for message in messages:
            if call := self._unanswered_calls.pop(message.get("tool_call_id", ""), None):
                result = message.get("content", "")
                actions.append(
                    {"kind": "action", "name": call["name"], "arguments": call["arguments"], "result": result}
                )
        return actions

    def condensed(self, event: _Event) -> _Event:
        """Return a `model` event without what its request repeats from the previous one.

        The request's `after_messages` then says how many leading messages were left out.
        """
        request = event["request"]
        repeated = _count_repeated_messages(request, self._previous_request)
        self._previous_request = request
        for call in event["reply"].get("tool_calls", []):
            self._unanswered_calls[call["id"]] = call
        if not repeated:
            return event
        others = {key: value for key, value in request.items() if key not in _REPEATED_KEYS}
        return event | {"request": {"after_messages": repeated, **others, "messages": request["messages"][repeated:]}}


def _count_repeated_messages(request: dict[str, Json], previous: dict[str, Json]) -> int:
    if not previous or any(request.get(key) != previous.get(key) for key in _REPEATED_KEYS):
        return 0
    count = 0
    for message, earlier in zip(request["messages"], previous["messages"], strict=False):
        if message != earlier:
            break
        count += 1
    return count
