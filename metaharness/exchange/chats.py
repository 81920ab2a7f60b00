"""Chat transcripts as JSON values: a conversation in each, or one conversation with a message in each."""

from collections.abc import Iterator

from metaharness.core.records import Json
from metaharness.exchange.conversation import Conversation, read_messages
from metaharness.models.base import Message
from metaharness.models.dialects.base import text_of

_LISTS = ("messages", "conversations", "conversation")


def _messages_of(value: Json) -> list[Json] | None:
    lists = (
        [value] if isinstance(value, list) else [value.get(key) for key in _LISTS] if isinstance(value, dict) else []
    )
    return next((found for found in lists if isinstance(found, list) and found and _is_message(found[0])), None)


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and ("role" in value or "call_id" in value or {"from", "value"} <= value.keys())


def is_conversation(value: Json) -> bool:
    return _messages_of(value) is not None


def read_conversation(name: str, value: Json) -> Conversation:
    about = value if isinstance(value, dict) else {}
    score = next(({"score": about[key]} for key in ("score", "reward") if about.get(key) is not None), {})
    grade = score | {key: about[key] for key in ("target", "feedback") if key in about}
    system = [Message(role="system", content=text_of(about["system"]))] if about.get("system") else []
    found = Conversation(
        name, system, about.get("input"), about.get("answer"), grade, model=str(about.get("model") or "")
    )
    return read_messages(found, [*(_messages_of(value) or []), *_replies(about.get("response"))])


def _replies(response: Json) -> list[Json]:
    """A proxy's log keeps the provider's answer beside the request's messages."""
    if isinstance(response, dict) and "choices" in response:
        return [choice["message"] for choice in response["choices"][:1]]
    return [response if _is_message(response) else {"role": "assistant", "content": response}] if response else []


def loose_messages(value: Json) -> Iterator[Json]:
    """A line's message. Claude Code and Codex wrap theirs, among lines of other kinds."""
    if _is_message(value):
        yield value
    elif isinstance(value, dict) and _is_message(value.get("message")):
        yield value["message"]
    elif isinstance(value, dict) and value.get("type") == "response_item" and _is_message(value.get("payload")):
        yield value["payload"]
