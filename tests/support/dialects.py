"""The providers' wire formats, for the scripted server. Every reply is checked against the SDK's own types."""

import json
import typing
from functools import cache

from pydantic import TypeAdapter

PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai", "/v1/responses": "responses"}


@cache
def _parameters(dialect):
    if dialect == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Parameters
    elif dialect == "openai":
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Parameters
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as Parameters
    return TypeAdapter(Parameters), set(typing.get_type_hints(Parameters)) | {"temperature"}


def _exhaust(value):
    """pydantic checks an Iterable only as it is consumed."""
    if isinstance(value, dict):
        return {key: _exhaust(item) for key, item in value.items()}
    return [_exhaust(item) for item in value] if isinstance(value, list | typing.Iterator) else value


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


def check(dialect, body):
    adapter, names = _parameters(dialect)
    assert set(body) <= names, f"unknown parameters {set(body) - names}"
    _exhaust(adapter.validate_python(body | {"stream": False}))
    assert json.dumps(body).count('"cache_control"') <= 4
    open_calls = []
    for index, message in enumerate(body.get("messages", [])):
        if dialect == "openai":
            assert message.get("tool_call_id") == (open_calls.pop(0) if open_calls else None), "a call has no result"
            open_calls += [call["id"] for call in message.get("tool_calls") or []]
            continue
        assert message["role"] == ("assistant" if index % 2 else "user"), "roles must alternate"
        blocks = _blocks(message["content"])
        assert [b.get("tool_use_id") for b in blocks[: len(open_calls)]] == open_calls, "results must come first"
        assert blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"), "empty content"
        open_calls = [b["id"] for b in blocks if b["type"] == "tool_use"]


def turns(dialect, body):
    found = [("system", _text(body[key])) for key in ("system", "instructions") if key in body]
    if dialect == "openai":
        return [(message["role"], _text(message.get("content"))) for message in body["messages"]]
    for item in body.get("messages") or (
        [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    ):
        if item.get("type") == "function_call_output":
            found.append(("tool", _text(item["output"])))
        elif item.get("type") == "function_call" or item.get("role") == "assistant":
            found.append(("assistant", _text(item.get("content"))))
        else:
            for block in _blocks(item.get("content")):
                result = block["type"] == "tool_result"
                found.append(("tool", _text(block["content"])) if result else (item["role"], block.get("text", "")))
    return found


def _anthropic_reply(say, ids, sent, made):
    from anthropic.types import Message

    content = [{"type": "thinking", "thinking": say.thinking, "signature": "signed"}] if say.thinking else []
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [{"type": "tool_use", "id": next(ids), "name": n, "input": a} for n, a in say.calls]
    usage = {"input_tokens": sent - say.cached - say.written, "output_tokens": made}
    usage |= {"cache_read_input_tokens": say.cached, "cache_creation_input_tokens": say.written}
    reason = "max_tokens" if say.cut_off else "tool_use" if say.calls else "end_turn"
    reply = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": content}
    return Message.model_validate(reply | {"stop_reason": reason, "usage": usage}).to_dict()


def _openai_reply(say, ids, sent, made):
    from openai.types.chat import ChatCompletion

    message = {"role": "assistant", "content": say.text or None}
    message |= {"reasoning_content": say.thinking} if say.thinking else {}
    if say.calls:
        functions = [{"name": n, "arguments": a if isinstance(a, str) else json.dumps(a)} for n, a in say.calls]
        message["tool_calls"] = [{"id": next(ids), "type": "function", "function": f} for f in functions]
    usage = {"prompt_tokens": sent, "completion_tokens": made, "total_tokens": sent + made}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached, "cache_write_tokens": say.written}
    reason = "length" if say.cut_off else "tool_calls" if say.calls else "stop"
    reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "usage": usage}
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return ChatCompletion.model_validate(reply | {"choices": [choice]}).to_dict()


def _responses_reply(say, ids, sent, made):
    from openai.types.responses import Response

    content = [{"type": "output_text", "text": say.text, "annotations": []}]
    output = [{"type": "message", "id": f"msg_{next(ids)}", "role": "assistant", "content": content}] * bool(say.text)
    output += [
        {"type": "function_call", "call_id": next(ids), "name": n, "arguments": json.dumps(a)} for n, a in say.calls
    ]
    usage = {"input_tokens": sent, "output_tokens": made, "total_tokens": sent + made}
    usage["input_tokens_details"] = {"cached_tokens": say.cached, "cache_write_tokens": say.written}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    reply = {"id": f"resp_{next(ids)}", "object": "response", "created_at": 0, "model": "m", "status": "completed"}
    reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
    return Response.model_validate(reply | {"output": [item | {"status": "completed"} for item in output]}).to_dict()


def reply(dialect, *arguments):
    return {"anthropic": _anthropic_reply, "openai": _openai_reply, "responses": _responses_reply}[dialect](*arguments)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _anthropic_stream(whole, body):
    opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            empty, kind, key, text = {"input": {}}, "input_json_delta", "partial_json", json.dumps(block["input"])
        else:
            empty, kind, key, text = {block["type"]: ""}, f"{block['type']}_delta", block["type"], block[block["type"]]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for half in _halves(text):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: half}}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": whole["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def _openai_stream(whole, body):
    head, (choice,) = whole | {"object": "chat.completion.chunk", "usage": None}, whole["choices"]
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(choice["message"]["content"] or ""))]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        first, second = _halves(call["function"]["arguments"])
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    yield from (head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    last = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield last | {"usage": whole["usage"] if body.get("stream_options", {}).get("include_usage") else None}
    yield "[DONE]"


def _responses_stream(whole, body):
    yield {"type": "response.created", "response": whole | {"output": [], "status": "in_progress", "usage": None}}
    for index, item in enumerate(whole["output"]):
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for part in item.get("content", []):
            place = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            yield {"type": "response.content_part.added", "part": part | {"text": ""}, **place}
            for half in _halves(part["text"]):
                yield {"type": "response.output_text.delta", "delta": half, "logprobs": [], **place}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": whole}


@cache
def _event_type(dialect):
    if dialect == "anthropic":
        from anthropic.types import RawMessageStreamEvent as Event
    elif dialect == "openai":
        from openai.types.chat import ChatCompletionChunk as Event
    else:
        from openai.types.responses import ResponseStreamEvent as Event
    return TypeAdapter(Event)


def stream(dialect, whole, body):
    events = list(
        {"anthropic": _anthropic_stream, "openai": _openai_stream, "responses": _responses_stream}[dialect](whole, body)
    )
    if dialect == "responses":
        events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    for event in events:
        if event != "[DONE]":
            _event_type(dialect).validate_python(event)
    return events
