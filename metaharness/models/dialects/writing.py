"""A reply in a provider's own form, for a program whose call no provider answered: a local model's, or a replay."""

import json
from collections.abc import Iterator

from metaharness.core.records import as_text
from metaharness.models.base import Reply, Usage
from metaharness.models.dialects import CHAT, MESSAGES
from metaharness.models.dialects.base import Body, Dialect

_Written = tuple[Body, Iterator[Body]]  # whole, and as a stream's events
_ANTHROPICS_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "refusal": "refusal"}


def written(dialect: Dialect, reply: Reply, model: str) -> _Written:
    write = _chat if dialect is CHAT else _messages if dialect is MESSAGES else _responses
    return write(reply, reply.usage or Usage(input_tokens=0, output_tokens=0), {"id": "metaharness", "model": model})


def _chat(reply: Reply, usage: Usage, head: Body) -> _Written:
    message: Body = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
    for index, call in enumerate(reply.tool_calls):
        function = {"name": call.name, "arguments": as_text(call.arguments)}
        message.setdefault("tool_calls", []).append(
            {"index": index, "id": call.id, "type": "function", "function": function}
        )
    messages = [message, *({"role": "assistant", "content": text} for text in reply.alternatives)]
    ending = {"finish_reason": reply.stop_reason.replace("refusal", "content_filter")}
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    counted = {"usage": counts | {"total_tokens": sum(counts.values())}}

    def body(kind: str, key: str) -> Body:
        choices = [{"index": index, key: said, **ending} for index, said in enumerate(messages)]
        return head | {"created": 0, "object": kind, "choices": choices}

    chunk = body("chat.completion.chunk", "delta")
    return body("chat.completion", "message") | counted, iter([chunk, chunk | {"choices": []} | counted])


def _messages(reply: Reply, usage: Usage, head: Body) -> _Written:
    blocks = [block for block in reply.reasoning if "thinking" in block["type"]]
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text)
    blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.tool_calls]
    ending = {"stop_reason": _ANTHROPICS_REASONS[reply.stop_reason], "stop_sequence": None}
    counts = usage.model_dump(include={"input_tokens", "output_tokens"})
    whole = head | {"type": "message", "role": "assistant", "content": blocks, "usage": counts, **ending}

    def events() -> Iterator[Body]:
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(blocks):
            empty: Body = {"text": {"text": ""}, "tool_use": {"input": {}}}.get(block["type"], {})  # type: ignore[assignment]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            if empty:
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block.get("input"))}
                delta = {"type": "text_delta", "text": block["text"]} if "text" in empty else delta
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": ending, "usage": counts}
        yield {"type": "message_stop"}

    return whole, events()


def _responses(reply: Reply, usage: Usage, head: Body) -> _Written:
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    items: list[Body] = [{"type": "message", "id": "msg_0", "role": "assistant", "content": [part]}] * bool(reply.text)
    for call in reply.tool_calls:
        custom = {"type": "custom_tool_call", "input": call.arguments}
        form = (
            custom
            if isinstance(call.arguments, str)
            else {"type": "function_call", "arguments": as_text(call.arguments)}
        )
        items.append({"call_id": call.id, "name": call.name, **form})
    counts = usage.model_dump(include={"input_tokens", "output_tokens"})
    cut = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop_reason)
    whole: Body = head | {"object": "response", "created_at": 0, "status": "incomplete" if cut else "completed"}
    whole |= {
        "output": [item | {"status": "completed"} for item in items],
        "incomplete_details": cut and {"reason": cut},
    }
    whole |= {"usage": counts | {"total_tokens": sum(counts.values())}}

    def events() -> Iterator[Body]:
        yield {"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}}
        for index, item in enumerate(whole["output"]):
            said = item["type"] == "message"
            yield {
                "type": "response.output_item.added",
                "output_index": index,
                "item": item | {"content": []} if said else item,
            }
            if said:
                place = {"output_index": index, "content_index": 0, "item_id": item["id"]}
                yield {"type": "response.content_part.added", "part": part | {"text": ""}, **place}
                yield {"type": "response.output_text.delta", "delta": reply.text, "logprobs": [], **place}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{whole['status']}", "response": whole}

    return whole, (event | {"sequence_number": number} for number, event in enumerate(events()))
