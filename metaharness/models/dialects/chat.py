"""The OpenAI Chat Completions dialect."""

from collections import defaultdict

from metaharness.core.records import Json, as_text
from metaharness.models.base import FinishReason, Message, Reply, ToolCall, Usage
from metaharness.models.dialects.base import (
    OWN_REPLY_ID,
    Body,
    Dialect,
    StreamStage,
    role_of,
    text_of,
    tool_call,
    usage_or_zero,
)

_STOP_REASONS: dict[str, FinishReason] = {"length": "length", "tool_calls": "tool_calls", "content_filter": "refusal"}
# OpenAI has no such fields, but the servers of open reasoning models send them and expect them back.
_REASONING_KEYS = ("reasoning_content", "reasoning_details")


class ChatDialect(Dialect):
    """OpenAI's older API, which most other servers speak too."""

    name = "chat"
    title = "OpenAI Chat Completions"
    path = "/chat/completions"
    base_url_variable = "OPENAI_BASE_URL"
    limit_key = "max_tokens"
    content_keys = ("messages", "tools")
    stream_ends_with_done = True

    def read_conversation(self, body: Body) -> tuple[str, list[Message]]:
        messages = []
        for message in body["messages"]:
            content = text_of(message.get("content"))
            if message["role"] in ("tool", "function"):
                messages.append(Message(role="tool", content=content, tool_call_id=message.get("tool_call_id") or ""))
            else:
                messages.append(Message(role=role_of(message), content=content, tool_calls=_read_tool_calls(message)))
        return "", messages

    def read_reply(self, body: Body) -> Reply:
        choice, *other_choices = body["choices"]
        message = choice["message"]
        reasoning = {key: message[key] for key in _REASONING_KEYS if message.get(key)}
        return Reply(
            text=text_of(message.get("content") or message.get("refusal")),
            tool_calls=_read_tool_calls(message),
            stop_reason=_STOP_REASONS.get(choice.get("finish_reason"), "stop"),
            usage=read_usage(body.get("usage") or {}, "prompt_tokens", "completion_tokens"),
            reasoning=[reasoning] if reasoning else [],
            alternatives=[text_of(other["message"].get("content")) for other in other_choices],
        )

    def stage_of(self, event: Body) -> StreamStage:
        if event.get("error"):
            return "error"
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {}
            if choice.get("finish_reason") or any(value for key, value in delta.items() if key != "role"):
                return "content"
        return "opening"

    def join_stream(self, events: list[Body]) -> Body:
        choices: dict[int, _StreamedChoice] = defaultdict(_StreamedChoice)
        usage = None
        for event in events:
            usage = event.get("usage") or usage
            for piece in event.get("choices") or []:
                choices[piece.get("index", 0)].add(piece)
        if not any(choice.finish_reason for choice in choices.values()):
            raise ValueError("the stream stops short")
        return {"choices": [choices[index].whole() for index in sorted(choices)], "usage": usage}

    def write_reply(self, reply: Reply, model: str) -> Body:
        return _write_completion(reply, model, "chat.completion", "message") | {"usage": _write_usage(reply)}

    def write_stream(self, reply: Reply, model: str) -> list[Body]:
        chunk = _write_completion(reply, model, "chat.completion.chunk", "delta")
        usage_chunk = chunk | {"choices": [], "usage": _write_usage(reply)}
        return [chunk, usage_chunk]

    def prepare_to_forward(self, body: Body, max_tokens: int) -> Body:
        body = super().prepare_to_forward(body, max_tokens)
        if body.get("stream"):  # A stream has no token counts unless the request asks for them.
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        return body

    def wants_usage_event(self, body: Body) -> bool:
        stream_options = body.get("stream_options") or {}
        return bool(stream_options.get("include_usage"))


class _StreamedChoice:
    """Collects the pieces of one of a stream's choices."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._texts = {"content": "", "refusal": "", "reasoning_content": ""}
        self._calls: dict[Json, Body] = {}

    def add(self, piece: Body) -> None:
        self.finish_reason = piece.get("finish_reason") or self.finish_reason
        delta = piece.get("delta") or {}
        for key in self._texts:
            self._texts[key] += text_of(delta.get(key))
        for part in delta.get("tool_calls") or []:
            position = part.get("index", part.get("id"))
            call = self._calls.setdefault(position, {"function": defaultdict(str)})
            call["id"] = part.get("id") or call.get("id")
            function = part.get("function") or part.get("custom") or {}
            for key, text in function.items():
                call["function"][key] += text or ""

    def whole(self) -> Body:
        message = {**self._texts, "tool_calls": list(self._calls.values())}
        return {"message": message, "finish_reason": self.finish_reason}


def _read_tool_calls(message: Body) -> list[ToolCall]:
    written_calls = message.get("tool_calls") or []
    if not written_calls and message.get("function_call"):  # The API's older form.
        written_calls = [{"function": message["function_call"]}]
    calls = []
    for call in written_calls:
        function = call.get("function") or call["custom"]
        arguments = function.get("arguments", function.get("input"))
        calls.append(tool_call(call.get("id"), function.get("name"), arguments))
    return calls


def read_usage(usage: Body, input_key: str, output_key: str) -> Usage | None:
    """Read the token counts of either OpenAI dialect, which differ only in their keys. Output includes reasoning."""
    if not usage.get(input_key):
        return None
    details = usage.get(f"{input_key}_details") or {}
    return Usage(
        input_tokens=usage[input_key],
        output_tokens=usage[output_key],
        cache_read_tokens=details.get("cached_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
    )


def write_tool_call(call: ToolCall) -> Body:
    """Write a tool call as it stands in an assistant's message."""
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}


def _write_completion(reply: Reply, model: str, object_type: str, message_key: str) -> Body:
    first: Body = {"role": "assistant", "content": reply.text}
    if reply.tool_calls:
        first["content"] = reply.text or None
        first["tool_calls"] = [{"index": index, **write_tool_call(call)} for index, call in enumerate(reply.tool_calls)]
    others = [{"role": "assistant", "content": text} for text in reply.alternatives]
    finish_reason = "content_filter" if reply.stop_reason == "refusal" else reply.stop_reason
    choices = [
        {"index": index, message_key: message, "finish_reason": finish_reason}
        for index, message in enumerate([first, *others])
    ]
    return {"id": OWN_REPLY_ID, "model": model, "created": 0, "object": object_type, "choices": choices}


def _write_usage(reply: Reply) -> Body:
    usage = usage_or_zero(reply)
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
