"""A scripted model server on loopback. It speaks all three dialects, whole or streamed."""

import json
import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import urlsplit

from support.dialects import DIALECT_BY_PATH

KEY = "dummy-key-for-tests"
SOON = {"retry-after-ms": "10"}  # Headers for a `Fail` that is retried at once.
_BYTES_PER_TOKEN = 4


@dataclass
class Say:
    """A script returns this for a successful reply."""

    text: str = ""
    calls: list = field(default_factory=list)  # Tool calls, as (name, arguments).
    thinking: str = ""
    cut_off: bool = False  # The reply ended at its length limit.
    cached: int = 0  # Input tokens read from the prompt cache.
    written: int = 0  # Input tokens written to the prompt cache.
    broken: bool = False  # A stream stops before its end.
    midway: object = None  # A function to call when a stream's content has been sent, but not its end.


@dataclass
class Fail:
    """A script returns this for an error. With status 0, the server waits `stall` seconds and then hangs up."""

    status: int
    message: str = "it broke"
    error: dict = field(default_factory=dict)  # Further fields of the error object.
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None  # A body to send instead of the error object.
    stall: float = 0


@dataclass
class Asked:
    """A request, in a form that is the same for every dialect."""

    body: dict
    key: str
    turns: list  # Each is (role, text), where the role is system, user, assistant or tool.
    headers: dict = field(default_factory=dict)  # By their names in lower case.

    @property
    def prompt(self):
        """The text of the last turn."""
        return self.turns[-1][1]

    @property
    def brief(self):
        """The text of the first user turn."""
        return next(text for role, text in self.turns if role == "user")

    @property
    def step(self):
        """How many replies the conversation has had."""
        return sum(role == "assistant" for role, _ in self.turns)

    @property
    def results(self):
        """What the tools have returned since the last reply."""
        results = []
        for role, text in self.turns:
            if role == "assistant":
                results = []
            elif role == "tool":
                results.append(text)
        return results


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
        dialect = DIALECT_BY_PATH[urlsplit(self.path).path]
        scripted, reply = self.server.answer(dialect, body, key, self.headers.items())
        if isinstance(scripted, Fail):
            self._fail(scripted)
        elif body.get("stream"):
            self._stream(dialect.stream(reply, body), scripted)
        else:
            self._send(200, json.dumps(reply).encode(), {})

    def _send(self, status, data, headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _fail(self, failure):
        if failure.status == 0:
            self.close_connection = True
            time.sleep(failure.stall)
            return
        error = {"type": "error", "error": {"type": "api_error", "message": failure.message} | failure.error}
        self._send(failure.status, failure.raw or json.dumps(error).encode(), failure.headers)

    def _stream(self, events, say):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        self._write_events(events[:-2])
        if say.broken:
            return
        if say.midway:
            say.midway()
        self._write_events(events[-2:])

    def _write_events(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if event == "[DONE]" else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())

    def log_message(self, *_):
        pass


@cache
def _load_sdk_types():
    """Write one reply in each dialect. The first imports the SDK, which a test would take for a slow model."""
    for dialect in DIALECT_BY_PATH.values():
        dialect.reply(Say("ready"), map(str, count()), 1, 1)


class ModelServer(ThreadingHTTPServer):
    """`script` takes an Asked and returns a Say, a Fail or a string. Each answer takes `delay` seconds.

    A `strict` server checks each request against the SDK's own parameter types. Agent programs send more than those.
    `asked` has the requests so far, `running` counts those that wait out their delay, and `faults` has the exceptions
    that the script raised. `input_tokens` and `output_tokens` are the totals that the server has reported.
    """

    request_queue_size = 256

    def __init__(self, script, delay=0.0, strict=True):
        _load_sdk_types()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.delay = delay
        self.strict = strict
        self.asked = []
        self.faults = []
        self.running = 0
        self.input_tokens = 0
        self.output_tokens = 0
        self._ids = (f"call_{number}" for number in count())
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def handle_error(self, *_):
        """Stay quiet, because tests kill clients in the middle of a call."""

    def settings(self, provider="openai", **more):
        """Return a model's table that points `provider` at this server."""
        url = f"http://127.0.0.1:{self.server_port}"
        if provider != "anthropic":  # Anthropic's SDK adds /v1 itself.
            url += "/v1"
        return {"provider": provider, "name": "scripted", "base_url": url, "api_key_env": "TEST_KEY", **more}

    def answer(self, dialect, body, key, headers=()):
        """Run the script. Return its Say with the reply in the dialect's form, or its Fail with None."""
        with self._lock:
            self.running += 1
        time.sleep(self.delay)
        with self._lock:
            self.running -= 1
            try:
                if self.strict:
                    dialect.check_request(body)
                asked = Asked(body, key, dialect.turns(body), {name.lower(): value for name, value in headers})
                self.asked.append(asked)
                scripted = self.script(asked)
            except Exception as fault:  # noqa: BLE001 - the fixture fails the test with it
                self.faults.append(fault)
                scripted = Fail(401, f"the script failed: {fault!r}")
            if isinstance(scripted, Fail):
                return scripted, None
            say = Say(scripted) if isinstance(scripted, str) else scripted
            return say, self._reply(dialect, asked, say)

    def _reply(self, dialect, asked, say):
        body = asked.body
        limit = body.get("max_tokens") or body.get("max_output_tokens") or body["max_completion_tokens"]
        input_tokens = len(json.dumps([asked.turns, body.get("tools")])) // _BYTES_PER_TOKEN
        output_tokens = min(limit, len(say.text + json.dumps(say.calls)) // _BYTES_PER_TOKEN + 1)
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        return dialect.reply(say, self._ids, input_tokens, output_tokens)
