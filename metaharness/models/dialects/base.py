"""What a dialect must tell the gateway, and the readers that all of them share."""

import json
from contextlib import suppress
from typing import Literal, Protocol

from metaharness.core.records import Json, as_text
from metaharness.models.base import Message, Reply, Tool, ToolCall

Body = dict[str, Json]
# Readers take what they are given on trust. These are what they raise when it has another shape.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_MEDIA = ("image", "audio", "video", "file", "document")


class Dialect(Protocol):
    """`limit` is the key that caps a reply. `read` are the keys whose content `conversation` and `tools` give."""

    title: str
    provider: str
    path: str
    limit: str
    read: tuple[str, ...]

    def conversation(self, body: Body) -> tuple[str, list[Message]]:
        """A request's system prompt and messages."""

    def reply(self, body: Body) -> Reply: ...

    def stage(self, event: Body) -> Literal["opening", "content", "end", "error"]:
        """Where in a stream an event stands."""

    def assemble(self, events: list[Body]) -> Body:
        """The reply that a stream amounts to. Raises ValueError if the stream stops short."""


def text_of(content: Json) -> str:
    """A message's content as text. Media is named, not kept."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if not isinstance(content, dict):
        return "" if content is None else as_text(content)
    if isinstance(text := content.get("text", content.get("refusal")), str):
        return text
    kind = str(content.get("type", ""))
    return f"[{kind}]" if any(word in kind for word in _MEDIA) else as_text(content)


def role_of(message: Body) -> Literal["system", "user", "assistant"]:
    if message.get("role") in ("system", "developer"):
        return "system"
    return "assistant" if message.get("role") == "assistant" else "user"


def tool_call(identifier: Json, name: Json, arguments: Json) -> ToolCall:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(arguments or "{}"), dict):
                arguments = parsed
    arguments = arguments if isinstance(arguments, dict) else as_text({} if arguments is None else arguments)
    return ToolCall(id=str(identifier or ""), name=str(name or ""), arguments=arguments)


def tools(declared: Json) -> list[Tool]:
    found = []
    for tool in declared or []:
        tool = tool.get("function") or tool.get("custom") or tool
        if tool.get("type") == "namespace":
            found += tools(tool.get("tools"))
        else:
            name, schema = tool.get("name") or tool.get("type"), tool.get("input_schema") or tool.get("parameters")
            found.append(Tool(name=name, description=tool.get("description") or "", parameters=schema or {}))
    return found
