"""A scripted model on loopback that speaks both dialects.

Every request is checked against the SDK's own parameter types, and every reply against its response types.
"""

import json
import threading
import time
import typing
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from pydantic import TypeAdapter

KEY = "dummy-key-for-tests"


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    thinking: str = ""
    cut_off: bool = False
    cached: int = 0
    written: int = 0


@dataclass
class Fail:
    status: int
    message: str = "it broke"
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None


@dataclass
class Asked:
    """A request in a form that is the same for both dialects."""

    body: dict
    key: str
    turns: list  # (role, text), where role is system, user, assistant or tool

    @property
    def prompt(self):
        return self.turns[-1][1]

    @property
    def brief(self):
        return next(text for role, text in self.turns if role == "user")

    @property
    def step(self):
        return sum(role == "assistant" for role, _ in self.turns)

    @property
    def results(self):
        """What the tools returned since the last reply."""
        last = max((i for i, (role, _) in enumerate(self.turns) if role == "assistant"), default=0)
        return [text for role, text in self.turns[last:] if role == "tool"]


@cache
def _parameters(dialect):
    if dialect == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Parameters
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Parameters
    return TypeAdapter(Parameters), set(typing.get_type_hints(Parameters)) | {"temperature"}


def _exhaust(value):
    """pydantic checks an Iterable only as it is consumed."""
    if isinstance(value, dict):
        return {key: _exhaust(item) for key, item in value.items()}
    return [_exhaust(item) for item in value] if isinstance(value, list | typing.Iterator) else value


def _check(dialect, body):
    adapter, names = _parameters(dialect)
    assert set(body) <= names, f"unknown parameters {set(body) - names}"
    _exhaust(adapter.validate_python(body))
    assert json.dumps(body).count('"cache_control"') <= 4


def _anthropic_turns(body):
    turns, open_calls = [("system", body["system"])] if "system" in body else [], []
    for index, message in enumerate(body["messages"]):
        assert message["role"] == ("assistant" if index % 2 else "user"), "roles must alternate"
        blocks = message["content"]
        assert [b.get("tool_use_id") for b in blocks[: len(open_calls)]] == open_calls, "results must come first"
        assert blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"), "empty content"
        open_calls = [b["id"] for b in blocks if b["type"] == "tool_use"]
        if message["role"] == "assistant":
            turns.append(("assistant", "".join(b.get("text", "") for b in blocks)))
        else:
            turns += [("tool", b["content"]) if b["type"] == "tool_result" else ("user", b["text"]) for b in blocks]
    return turns


def _openai_turns(body):
    open_calls = []
    for message in body["messages"]:
        assert message.get("tool_call_id") == (open_calls.pop(0) if open_calls else None), "a call has no result"
        open_calls += [call["id"] for call in message.get("tool_calls", [])]
    return [(message["role"], message["content"] or "") for message in body["messages"]]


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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        key = self.headers.get("x-api-key") or self.headers["authorization"].removeprefix("Bearer ")
        dialect = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai"}[self.path]
        status, headers, data = self.server.answer(dialect, body, key)
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """`script` takes an Asked and returns a Say, a Fail or a string. A token is four bytes."""

    request_queue_size = 256

    def __init__(self, script, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.delay = script, delay
        self.asked, self.faults = [], []
        self.input_tokens = self.output_tokens = 0
        self._ids, self._lock = (f"call_{n}" for n in count()), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """A client that is killed mid-call is expected."""

    def settings(self, dialect="openai", **more):
        url = f"http://127.0.0.1:{self.server_port}" + ("/v1" if dialect == "openai" else "")
        return {"provider": dialect, "name": "scripted", "base_url": url, "api_key_env": "TEST_KEY", **more}

    def answer(self, dialect, body, key):
        time.sleep(self.delay)
        with self._lock:
            try:
                _check(dialect, body)
                asked = Asked(body, key, (_anthropic_turns if dialect == "anthropic" else _openai_turns)(body))
                self.asked.append(asked)
                say = self.script(asked)
            except Exception as fault:  # noqa: BLE001 - the fixture fails the test with it
                self.faults.append(fault)
                say = Fail(401, f"the script failed: {fault!r}")
            if isinstance(say, Fail):
                error = {"type": "error", "error": {"type": "api_error", "message": say.message} | say.error}
                return say.status, say.headers, say.raw or json.dumps(error).encode()
            say = Say(say) if isinstance(say, str) else say
            sent = len(json.dumps([asked.turns, body.get("tools")])) // 4
            limit = body.get("max_tokens") or body["max_completion_tokens"]
            made = min(limit, len(say.text + json.dumps(say.calls)) // 4 + 1)
            self.input_tokens += sent
            self.output_tokens += made
            reply = (_anthropic_reply if dialect == "anthropic" else _openai_reply)(say, self._ids, sent, made)
            return 200, {}, json.dumps(reply).encode()
