"""OpenAI Chat Completions."""

from collections import defaultdict
from typing import Literal

from metaharness.core.records import Json
from metaharness.models.base import Message, Reply, ToolCall, Usage
from metaharness.models.dialects.base import Body, role_of, text_of, tool_call

_STOP_REASONS: dict[str, Json] = {"length": "length", "tool_calls": "tool_calls", "content_filter": "refusal"}
# Not OpenAI's, but the servers of open reasoning models send these and expect them back.
_THOUGHTS = ("reasoning_content", "reasoning_details")


class Chat:
    title = "OpenAI Chat Completions"
    provider = "openai"
    path = "/chat/completions"
    limit = "max_tokens"
    read: tuple[str, ...] = ("messages", "tools")

    def conversation(self, body: Body) -> tuple[str, list[Message]]:
        messages = []
        for message in body["messages"]:
            content = text_of(message.get("content"))
            if message["role"] in ("tool", "function"):
                messages.append(Message(role="tool", content=content, tool_call_id=message.get("tool_call_id") or ""))
            else:
                messages.append(Message(role=role_of(message), content=content, tool_calls=_calls(message)))
        return "", messages

    def reply(self, body: Body) -> Reply:
        choice, usage = body["choices"][0], body.get("usage") or {}
        message = choice["message"]
        thought = {name: message[name] for name in _THOUGHTS if message.get(name)}
        return Reply(
            text=text_of(message.get("content") or message.get("refusal")),
            tool_calls=_calls(message),
            stop_reason=_STOP_REASONS.get(choice.get("finish_reason"), "stop"),
            usage=usage_of(usage, "prompt_tokens", "completion_tokens"),
            reasoning=[thought] if thought else [],
            alternatives=[text_of(other["message"].get("content")) for other in body["choices"][1:]],
        )

    def stage(self, event: Body) -> Literal["opening", "content", "end", "error"]:
        if event.get("error"):
            return "error"
        choices = event.get("choices") or []
        said = (value for choice in choices for name, value in (choice.get("delta") or {}).items() if name != "role")
        return "content" if any(said) or any(choice.get("finish_reason") for choice in choices) else "opening"

    def assemble(self, events: list[Body]) -> Body:
        choices: dict[int, Body] = defaultdict(lambda: {"message": defaultdict(str), "calls": {}})
        for piece in (piece for event in events for piece in event.get("choices") or []):
            choice, delta = choices[piece.get("index", 0)], piece.get("delta") or {}
            choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
            for name in ("content", "refusal", "reasoning_content"):
                choice["message"][name] += text_of(delta.get(name))
            for part in delta.get("tool_calls") or []:
                call = choice["calls"].setdefault(part.get("index", part.get("id")), {"function": defaultdict(str)})
                call["id"] = part.get("id") or call.get("id")
                for name, text in (part.get("function") or part.get("custom") or {}).items():
                    call["function"][name] += text or ""
        if not any(choice["finish_reason"] for choice in choices.values()):
            raise ValueError("the stream stops short")
        for choice in choices.values():
            choice["message"]["tool_calls"] = list(choice["calls"].values())
        usage = next((event["usage"] for event in reversed(events) if event.get("usage")), None)
        return {"choices": [choices[index] for index in sorted(choices)], "usage": usage}


def _calls(message: Body) -> list[ToolCall]:
    legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
    calls = [(call.get("id"), call.get("function") or call["custom"]) for call in message.get("tool_calls") or legacy]
    return [tool_call(key, call.get("name"), call.get("arguments", call.get("input"))) for key, call in calls]


def usage_of(usage: Body, sent: str, made: str) -> Usage | None:
    """OpenAI's two dialects count alike, under other names. `made` includes reasoning tokens."""
    if not usage.get(sent):
        return None
    details = usage.get(f"{sent}_details") or {}
    return Usage(
        input_tokens=usage[sent],
        output_tokens=usage[made],
        cache_read_tokens=details.get("cached_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
    )
