"""A scripted model on loopback that speaks all three dialects, whole or streamed."""

import json
import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import urlsplit

from support import dialects

KEY = "dummy-key-for-tests"


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    thinking: str = ""
    cut_off: bool = False
    cached: int = 0
    written: int = 0
    broken: bool = False  # a stream that stops before its end
    midway: object = None  # called when half of a stream has been sent


@dataclass
class Fail:
    status: int  # 0 hangs up with no answer, after `stall` seconds
    message: str = "it broke"
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None
    stall: float = 0


@dataclass
class Asked:
    """A request in a form that is the same for every dialect."""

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


class Dice:
    """Gives a script the same random draws on every run, in whatever order concurrent requests arrive."""

    def __init__(self):
        self.attempts = defaultdict(lambda: count(1))
        self.lock = threading.Lock()

    def roll(self, asked):
        """Return a generator seeded by the prompt and the number of times it has been rolled for."""
        with self.lock:
            return random.Random(f"{asked.prompt} {next(self.attempts[asked.prompt])}")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        key = self.headers.get("x-api-key") or self.headers["authorization"].removeprefix("Bearer ")
        status, headers, data = self.server.answer(dialects.PATHS[urlsplit(self.path).path], body, key)
        if not status:
            self.close_connection = True
            return time.sleep(data)
        self.send_response(status)
        if isinstance(data, tuple):
            return self._stream(*data)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return self.wfile.write(data)

    def _stream(self, events, say):
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for number, event in enumerate(events):
            if number == len(events) - 2 and say.broken:
                break
            if number == len(events) - 2 and say.midway:
                say.midway()
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """`script` takes an Asked and returns a Say, a Fail or a string. A token is four bytes.

    A `strict` server checks each request against the SDK's own parameter types. Agent programs send more than those.
    """

    request_queue_size = 256

    def __init__(self, script, delay=0.0, strict=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.delay, self.strict = script, delay, strict
        self.asked, self.faults = [], []
        self.input_tokens = self.output_tokens = self.running = 0
        self._ids, self._lock = (f"call_{n}" for n in count()), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """A client that is killed mid-call is expected."""

    def settings(self, dialect="openai", **more):
        url = f"http://127.0.0.1:{self.server_port}" + ("/v1" if dialect == "openai" else "")
        return {"provider": dialect, "name": "scripted", "base_url": url, "api_key_env": "TEST_KEY", **more}

    def answer(self, dialect, body, key):
        with self._lock:
            self.running += 1
        time.sleep(self.delay)
        with self._lock:
            self.running -= 1
            try:
                if self.strict:
                    dialects.check(dialect, body)
                asked = Asked(body, key, dialects.turns(dialect, body))
                self.asked.append(asked)
                say = self.script(asked)
            except Exception as fault:  # noqa: BLE001 - the fixture fails the test with it
                self.faults.append(fault)
                say = Fail(401, f"the script failed: {fault!r}")
            if isinstance(say, Fail):
                error = {"type": "error", "error": {"type": "api_error", "message": say.message} | say.error}
                return say.status, say.headers, (say.raw or json.dumps(error).encode()) if say.status else say.stall
            say = Say(say) if isinstance(say, str) else say
            sent = len(json.dumps([asked.turns, body.get("tools")])) // 4
            limit = body.get("max_tokens") or body.get("max_output_tokens") or body["max_completion_tokens"]
            made = min(limit, len(say.text + json.dumps(say.calls)) // 4 + 1)
            self.input_tokens += sent
            self.output_tokens += made
            reply = dialects.reply(dialect, say, self._ids, sent, made)
            if body.get("stream"):
                return 200, {}, (dialects.stream(dialect, reply, body), say)
            return 200, {}, json.dumps(reply).encode()
