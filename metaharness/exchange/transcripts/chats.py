"""Reads chat transcripts. A JSON value is either a whole conversation, or one message of a conversation."""

from metaharness.core.records import Json
from metaharness.exchange.transcripts.conversation import Conversation
from metaharness.models.base import Message
from metaharness.models.dialects.base import text_of

_MESSAGE_LIST_KEYS = ("messages", "conversations", "conversation")


def is_conversation(value: Json) -> bool:
    """Return whether a value is a list of messages, or an object that holds such a list."""
    return bool(_messages_of(value))


def read_conversation(name: str, value: Json) -> Conversation:
    """Read a value for which `is_conversation` is true, with the score and other fields beside its messages."""
    fields = value if isinstance(value, dict) else {}
    conversation = Conversation(
        name,
        input=fields.get("input"),
        answer=fields.get("answer"),
        grade=_grade_of(fields),
        model=str(fields.get("model") or ""),
    )
    if fields.get("system"):
        conversation.add(Message(role="system", content=text_of(fields["system"])))
    conversation.add_provider_messages(_messages_of(value) + _logged_replies(fields.get("response")))
    return conversation


def single_message(value: Json) -> Json | None:
    """Return the message on one line of a session file, or None if the line is of another kind."""
    if _is_message(value):
        return value
    if not isinstance(value, dict):
        return None
    if _is_message(value.get("message")):  # Claude Code wraps its messages like this.
        return value["message"]
    if value.get("type") == "response_item" and _is_message(value.get("payload")):  # Codex does it like this.
        return value["payload"]
    return None


def _is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    is_sharegpt = "from" in value and "value" in value
    return "role" in value or "call_id" in value or is_sharegpt


def _messages_of(value: Json) -> list[Json]:
    places = [value.get(key) for key in _MESSAGE_LIST_KEYS] if isinstance(value, dict) else [value]
    for place in places:
        if isinstance(place, list) and place and _is_message(place[0]):
            return place
    return []


def _grade_of(fields: dict[str, Json]) -> dict[str, Json]:
    grade = {}
    for key in ("score", "reward"):
        if fields.get(key) is not None:
            grade["score"] = fields[key]
            break
    for key in ("target", "feedback"):
        if key in fields:
            grade[key] = fields[key]
    return grade


def _logged_replies(response: Json) -> list[Json]:
    """Return the reply, if there is one, that a proxy's log keeps beside the messages of the request."""
    if not response:
        return []
    if isinstance(response, dict) and "choices" in response:
        return [choice["message"] for choice in response["choices"][:1]]
    if _is_message(response):
        return [response]
    return [{"role": "assistant", "content": response}]
