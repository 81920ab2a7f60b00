"""What the services share: a model that thinks before it answers, a limit that covers both, and a bill."""

import json
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from support.dialects import DIALECT_BY_PATH
from support.server import KEY, Asked, Fail, ModelServer, Say, _Handler
from support.services.prompts import BYTES_PER_TOKEN, blocks_of, count_tokens

CHAT = DIALECT_BY_PATH["/v1/chat/completions"]
MESSAGES = DIALECT_BY_PATH["/v1/messages"]
RESPONSES = DIALECT_BY_PATH["/v1/responses"]


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens. A prompt of more than `long_from` tokens is billed wholly at the `long` price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    long_from: int | None = None
    long: "Price | None" = None

    def of(self, call):
        if self.long and call.input_tokens > self.long_from:
            return self.long.of(call)
        plain_tokens = call.input_tokens - call.read_tokens - call.written_tokens
        total = plain_tokens * self.input + call.output_tokens * self.output
        total += call.read_tokens * (self.cache_read or self.input)
        total += call.written_tokens * (self.cache_write or self.input)
        return total / 1e6


FREE = Price(0, 0)


@dataclass
class Call:
    """One request, and what the service made of it. `input_tokens` includes those read from and written to a cache."""

    dialect: object
    body: dict
    headers: dict
    blocks: list
    input_tokens: int
    read_tokens: int = 0
    written_tokens: int = 0
    thinking_tokens: int = 0
    answer_tokens: int = 0
    say: Say = field(default_factory=Say)
    usd: float = 0

    @property
    def model(self):
        return self.body["model"]

    @property
    def output_tokens(self):
        return self.thinking_tokens + self.answer_tokens

    @property
    def thinking(self):
        """A text that is as long as the model's thinking."""
        return "hmm " * self.thinking_tokens

    @property
    def marked_blocks(self):
        """The positions of the blocks with `cache_control`. At the top of the request, it marks the last block."""
        positions = [position for position, block in enumerate(self.blocks) if block.marked]
        if "cache_control" in self.body:
            positions.append(len(self.blocks) - 1)
        return positions


class RefusalError(Exception):
    """Ends a request with this status and JSON body."""

    def __init__(self, status, body):
        super().__init__(status, body)
        self.status = status
        self.body = body


class _ServiceHandler(_Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, reply = self.server.respond(urlsplit(self.path).path, headers, body)
        self._send(status, json.dumps(reply).encode(), {})


class Service(ModelServer):
    """Use it in a `with` block, whose end raises what the script raised. Replies are whole, and never streamed.

    `script` takes an Asked and returns a Say, a string, or a Fail, which gets the service's form of error. The model
    first thinks for `thinking` tokens, unless the request asks for less. `context` replaces the size of its context.
    `calls` has the calls that were billed, and `refusals` the RefusalError of each other request.

    A subclass sets the class attributes, and overrides the public methods below `respond` in which it differs.
    """

    base_path = "/v1"
    dialects = {"/chat/completions": CHAT}
    prices = {}  # By the name of each model that the service has.
    context = 1_000_000
    needs_key = True

    def __init__(self, script, thinking=300, context=None):
        super().__init__(script)
        self.RequestHandlerClass = _ServiceHandler
        self.thinking = thinking
        self.context = context or self.context
        self.calls = []
        self.refusals = []

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        if self.faults:
            raise self.faults[0]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}{self.base_path}"

    @property
    def bill(self):
        """What the service has charged, in US dollars."""
        return sum(call.usd for call in self.calls)

    def respond(self, path, headers, body):
        """Return the status and the JSON body of the response to a request."""
        with self._lock:
            try:
                return 200, self._complete(self._accept(path, headers, body))
            except RefusalError as refusal:
                self.refusals.append(refusal)
                return refusal.status, refusal.body
            except Exception as fault:  # noqa: BLE001 - the end of the `with` block fails the test with it
                self.faults.append(fault)
                return 401, self.error(f"the test's server failed: {fault!r}", 401).body

    def error(self, message, status=400, **fields):
        """Return an error in the service's form, to raise."""
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
        return RefusalError(status, {"error": error | fields})

    def check(self, call):
        """Raise the service's error if it would refuse the request, as when it does not fit in the context."""

    def limit(self, call):
        """Return the most tokens that the thinking and the answer may take together."""
        return call.body.get("max_completion_tokens") or call.body.get("max_tokens") or self.context

    def effort(self, call):
        return call.body.get("reasoning_effort")

    def thinking_wanted(self, call):
        """Return how long the model would think without a limit. The shares for each effort are made up."""
        share = {"none": 0, "minimal": 0.1, "low": 0.25}.get(self.effort(call), 1)
        return int(self.thinking * share)

    def use_cache(self, call):
        """Return the tokens that are read from the prompt cache, and those that are written to it."""
        return 0, 0

    def price(self, call):
        return self.prices[call.model]

    def finish(self, call, reply):
        """Change a plain reply in the dialect's form, which has no thinking, into the service's own."""

    def _accept(self, path, headers, body):
        dialect = {self.base_path + end: dialect for end, dialect in self.dialects.items()}.get(path)
        if dialect is None:
            raise self.error(f"Invalid URL (POST {path})", 404)
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.needs_key and key != KEY:
            raise self.error("Invalid API key", 401)
        if body["model"] not in self.prices:
            raise self.error(f"The model `{body['model']}` does not exist.", 404)
        assert not body.get("stream"), "these servers do not stream"
        blocks = blocks_of(body)
        call = Call(dialect, body, headers, blocks, sum(count_tokens(block.text) for block in blocks))
        self.check(call)
        self.asked.append(Asked(body, key, dialect.turns(body)))
        return call

    def _complete(self, call):
        scripted = self.script(self.asked[-1])
        if isinstance(scripted, Fail):
            raise self.error(scripted.message, scripted.status, **scripted.error)
        self._generate(call, Say(scripted) if isinstance(scripted, str) else scripted)
        call.read_tokens, call.written_tokens = self.use_cache(call)
        call.usd = self.price(call).of(call)
        say = replace(call.say, cached=call.read_tokens, written=call.written_tokens)
        reply = call.dialect.reply(say, self._ids, call.input_tokens, call.output_tokens) | {"model": call.model}
        self.finish(call, reply)
        self.calls.append(call)
        return reply

    def _generate(self, call, say):
        """Think, then write as much of the script's answer as the limit and the stop sequences allow."""
        text = say.text
        for stop in call.body.get("stop") or call.body.get("stop_sequences") or []:
            text = text.partition(stop)[0]
        limit = self.limit(call)
        call.thinking_tokens = min(limit, self.thinking_wanted(call))
        room = limit - call.thinking_tokens
        needed = count_tokens(text + (json.dumps(say.calls) if say.calls else ""))
        call.answer_tokens = min(room, needed)
        if room and needed <= room:
            call.say = Say(text, say.calls)
        else:
            call.say = Say(text[: room * BYTES_PER_TOKEN], cut_off=True)


def has_open_object(schema):
    """Say whether a JSON Schema has an object that allows further properties."""
    if isinstance(schema, list):
        return any(map(has_open_object, schema))
    if not isinstance(schema, dict):
        return False
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        return True
    return has_open_object(list(schema.values()))


def use_plain_usage(call, reply):
    """Leave a Chat Completions reply with only the three totals in its usage."""
    total = call.input_tokens + call.output_tokens
    reply["usage"] = {"prompt_tokens": call.input_tokens, "completion_tokens": call.output_tokens}
    reply["usage"]["total_tokens"] = total
