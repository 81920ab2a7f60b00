"""Anthropic Messages."""

from collections import defaultdict
from typing import Literal

from metaharness.core.records import Json
from metaharness.models.base import Message, Reply, ToolCall, Usage
from metaharness.models.dialects.base import Body, role_of, text_of, tool_call

_THOUGHTS = ("thinking", "redacted_thinking")
_STOP_REASONS: dict[str | None, Json] = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_STAGES: dict[str, Json] = {"message_start": "opening", "ping": "opening", "message_stop": "end", "error": "error"}


class Messages:
    title = "Anthropic Messages"
    provider = "anthropic"
    path = "/messages"
    limit = "max_tokens"
    read: tuple[str, ...] = ("system", "messages", "tools")

    def conversation(self, body: Body) -> tuple[str, list[Message]]:
        messages = []
        for turn in body["messages"]:
            content = turn.get("content") or ""
            blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
            results = [block for block in blocks if block.get("type") == "tool_result"]
            for result in results:
                messages.append(
                    Message(role="tool", tool_call_id=result["tool_use_id"], content=text_of(result.get("content")))
                )
            said = text_of([b for b in blocks if b.get("type") not in ("tool_result", "tool_use", *_THOUGHTS)])
            if said or not results:
                messages.append(Message(role=role_of(turn), content=said, tool_calls=_calls(blocks)))
        return text_of(body.get("system")), messages

    def reply(self, body: Body) -> Reply:
        blocks = body["content"]
        return Reply(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=_calls(blocks),
            stop_reason=_STOP_REASONS.get(body.get("stop_reason"), "stop"),
            usage=_usage(body["usage"]) if body.get("usage") else None,
            reasoning=blocks if any(block["type"] in _THOUGHTS for block in blocks) else [],
        )

    def stage(self, event: Body) -> Literal["opening", "content", "end", "error"]:
        return _STAGES.get(event.get("type", ""), "content")  # type: ignore[no-any-return]

    def assemble(self, events: list[Body]) -> Body:
        message: Body = {}
        blocks: dict[int, Body] = {}
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        for event in events:
            match event.get("type"):
                case "message_start":
                    message = dict(event["message"])
                case "content_block_start":
                    blocks[event["index"]] = dict(event["content_block"])
                case "content_block_delta":
                    for name, piece in event["delta"].items():
                        if name != "type" and isinstance(piece, str):
                            pieces[event["index"], name].append(piece)
                case "message_delta":
                    counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                    message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
                case "message_stop":
                    for (index, name), parts in pieces.items():
                        if name == "partial_json":
                            blocks[index]["input"] = "".join(parts)
                        else:
                            blocks[index][name] = (blocks[index].get(name) or "") + "".join(parts)
                    return message | {"content": list(blocks.values())}
        raise ValueError("the stream stops short")


def _calls(blocks: list[Body]) -> list[ToolCall]:
    return [tool_call(b["id"], b["name"], b.get("input")) for b in blocks if b.get("type") == "tool_use"]


def _usage(usage: Body) -> Usage:
    # Where the provider sampled several times, as it does to compact, the totals leave some of them out.
    def count(name: str) -> int:
        return int(max(usage.get(name) or 0, sum(step.get(name) or 0 for step in usage.get("iterations") or [])))

    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    return Usage(
        input_tokens=count("input_tokens") + read + written,  # Anthropic counts the three apart
        output_tokens=count("output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
