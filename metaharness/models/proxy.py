"""Serves the HTTP requests of an unmodified program: each is vetted, pinned, paid for and passed on."""

import json
from collections.abc import Callable

from metaharness.core.records import Json, storable
from metaharness.models import guard
from metaharness.models.base import Answer, RefusedRequestError, Relayed, Reply
from metaharness.models.caller import Caller, ProviderResponse
from metaharness.models.dialects import CHAT, DIALECTS, MESSAGES
from metaharness.models.dialects.base import MALFORMED, Body, Dialect, tools
from metaharness.models.dialects.writing import written
from metaharness.models.gateway import CallRecord, Gateway, PreparedRequest
from metaharness.models.hosted import HostedModel, input_bound
from metaharness.models.streams import EVENT_STREAM, Sink, as_stream
from metaharness.sandboxes.channel import bounded_json

_LIMITS = ("max_output_tokens", "max_completion_tokens", "max_tokens")
_PASSED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta", "x-openai-internal-codex-responses-lite")
# These differ from one run of a program to the next, and have no part in the reply.
_INCIDENTAL = ("metadata", "client_metadata", "user", "prompt_cache_key", "safety_identifier")
_LEAST_THINKING = 1024  # Anthropic's floor for thinking.budget_tokens
_BYTES_PER_TOKEN = 3


def refusal_answer(error: RefusedRequestError) -> Answer:
    """The provider's own answer where there is one, as programs read its words. Ours suits both makers' SDKs."""
    said = {"type": "invalid_request_error", "message": f"metaharness: {' '.join(str(error).split())}"}
    return error.answer or Answer(status=400, body=json.dumps({"type": "error", "error": said}))


class HttpRequest:
    """One HTTP request, as a sandbox passed it on. `shown` is what a trace says of it, also if it is refused."""

    def __init__(self, sent: dict[str, Json]) -> None:
        self.method, path, self.body = (str(sent.get(name)) for name in ("method", "path", "body"))
        headers = sent["headers"] if isinstance(sent.get("headers"), dict) else {}
        self.headers = {name: str(value) for name, value in headers.items() if _is_passed(name, str(value))}
        self.route = path.partition("?")[0].rstrip("/")
        self.shown: dict[str, Json] = {"path": self.route[:200]}


class ModelProxy:
    """For one caller: an episode, or a proposer's iteration."""

    def __init__(self, gateway: Gateway | None, caller: Caller) -> None:
        self._gateway = gateway
        self._caller = caller
        self._section = "proposer.model" if caller.role == "proposer" else "model"
        self._remembered: dict[str, int] = {}

    def lookup(self, visit: HttpRequest) -> Answer | None:
        """The answer to a request that needs no model. Nothing is passed on, so nothing is paid."""
        if visit.route.endswith("/messages/count_tokens"):
            return Answer(body=json.dumps({"input_tokens": len(visit.body) // _BYTES_PER_TOKEN}))
        if visit.method != "GET":
            return None
        if self._gateway is None or "/models" not in visit.route:
            return Answer(status=404, body=json.dumps({"error": {"message": "metaharness serves no such path"}}))
        name = self._gateway.config.name
        model = {"id": name, "object": "model", "type": "model", "created": 0, "owned_by": "", "display_name": name}
        listing = {"object": "list", "data": [model], "has_more": False}
        return Answer(body=json.dumps(listing if visit.route.endswith("/models") else model))

    async def serve(self, visit: HttpRequest, send: Callable[[str], None]) -> tuple[CallRecord, Answer]:
        """`send` gets a stream's parts. The answer is the rest, and is the caller's to send."""
        gateway, dialect = self._route(visit)
        config = gateway.config
        try:
            body = storable(bounded_json(visit.body), depth=8)  # with room for the trace's own nesting
            wanted = next((body[key] for key in _LIMITS if body.get(key) is not None), config.max_tokens)
            limit = min(int(wanted) if int(wanted) > 0 else config.max_tokens, config.max_tokens)
            body |= {"temperature": gateway.heat} if gateway.heat and body.get("temperature") == 0 else {}
            request = _neutral(dialect, body, limit)
            visit.shown = request.model_dump(exclude_defaults=True)
            hidden = guard.vet(body, config.allow, self._remembered, self._section)
            samples = max(1, int(body.get("n") or 1))
            usage_wanted = dialect is not CHAT or bool((body.get("stream_options") or {}).get("include_usage"))
            sink = Sink(None if self._caller.unbroken else send, usage_wanted)
        except MALFORMED as error:
            raise RefusedRequestError(f"this is not a request of {dialect.title} ({error!r:.200})") from None
        if not isinstance(gateway.model, HostedModel):
            return await self._serve_locally(gateway, dialect, request, body, sink)

        bound = (input_bound(len(visit.body.encode()), has_tools=bool(request.tools)) + hidden) * samples
        if self._caller.role == "proposer":
            limit = gateway.affordable(bound, limit, "proposer")
        model, sent = gateway.model, _limited(dialect, guard.pinned(body, config.name), limit)

        async def attempt() -> ProviderResponse:
            whole, reply, rest = await model.forward(dialect, sent, visit.headers, sink)
            answer = rest.model_copy(update={"body": "".join([*sink.sent, rest.body])})
            return ProviderResponse(reply=reply, answer=answer, ids=_ids(whole, reply, bound, limit))

        request, worst = request.model_copy(update={"max_tokens": limit}), gateway.prices.worst(bound, limit * samples)
        gist = _gist(request) if self._caller.role == "proposer" else [_essential(sent), visit.headers]
        order = PreparedRequest(request, attempt, worst, [gist, dialect.path, sent.get("stream"), usage_wanted], sink)
        exchange = await gateway.pay_for(order, self._caller)
        delivery = exchange.receipt.delivery
        assert delivery.answer is not None
        self._remembered |= delivery.ids
        return exchange, delivery.answer.model_copy(update={"body": delivery.answer.body[sum(map(len, sink.sent)) :]})

    def _route(self, visit: HttpRequest) -> tuple[Gateway, Dialect]:
        dialect = next((dialect for dialect in DIALECTS if visit.route.endswith(dialect.path)), None)
        if dialect is None:
            served = ", ".join(f"/v1{dialect.path}" for dialect in DIALECTS)
            raise RefusedRequestError(f"{visit.route[:200]} is not served.", f"The gateway serves {served}.")
        if self._gateway is None:
            raise RefusedRequestError(f"this project has no [{self._section}].", "Add one to metaharness.toml.")
        provider = self._gateway.config.provider
        spoken = [other for other in DIALECTS if other.provider == provider] or [CHAT]
        if dialect not in spoken:
            raise RefusedRequestError(
                f'the program speaks {dialect.title}, and [{self._section}] has provider = "{provider}".',
                f'Set provider = "{dialect.provider}" there, or have the program use '
                f"{' or '.join(other.title for other in spoken)} at ${spoken[0].provider.upper()}_BASE_URL.",
            )
        return self._gateway, dialect

    async def _serve_locally(
        self, gateway: Gateway, dialect: Dialect, request: Relayed, body: Body, sink: Sink
    ) -> tuple[CallRecord, Answer]:
        stop = body.get("stop") or []
        chosen = {"temperature": body.get("temperature"), "stop": [stop] if isinstance(stop, str) else stop}
        try:
            request = Relayed.model_validate(request.model_dump() | chosen)
        except ValueError:
            raise RefusedRequestError("`temperature` or `stop` is not usable") from None
        exchange = await gateway.call(request, self._caller)
        whole, events = written(dialect, exchange.reply, gateway.config.name)
        if body.get("stream"):
            return exchange, Answer(body=as_stream(filter(sink.wants, events), done=dialect is CHAT), type=EVENT_STREAM)
        return exchange, Answer(body=json.dumps(whole))


def _ids(whole: Body, reply: Reply, bound: int, limit: int) -> dict[str, int]:
    """By which a later request may refer to this reply, with the tokens that each stands for."""
    sent, made = (reply.usage.input_tokens, reply.usage.output_tokens) if reply.usage else (bound, limit)
    ids = {storable(str(item["id"])): made for item in whole.get("output") or [] if item.get("id")}
    return ids | ({storable(str(whole["id"])): sent + made} if whole.get("id") else {})


def _essential(body: Body) -> Body:
    return {key: value for key, value in body.items() if key not in _INCIDENTAL}


def _gist(request: Relayed) -> Json:
    """A proposer's place in its conversation. What its tools print holds times, and is never the same twice."""
    said = [message.model_dump(exclude={"content"} if message.role == "tool" else None) for message in request.messages]
    return [request.system, said, [tool.name for tool in request.tools], request.options.get("previous_response_id")]


def _is_passed(name: str, value: str) -> bool:
    return name in _PASSED_HEADERS and value.isascii() and value.isprintable() and value == value.strip()


def _neutral(dialect: Dialect, body: Body, limit: int) -> Relayed:
    system, messages = dialect.conversation(body)
    options = {key: value for key, value in body.items() if key not in (*dialect.read, *_LIMITS)}
    return Relayed(
        system=system or None,
        messages=messages,
        tools=tools(body.get("tools")),
        max_tokens=limit,
        dialect=dialect.title,
        options=options,
    )


def _limited(dialect: Dialect, body: Body, limit: int) -> Body:
    body[dialect.limit] = limit
    if dialect is CHAT and body.get("stream"):
        body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    thinking = body.get("thinking") if dialect is MESSAGES else None
    # Anthropic refuses a thinking budget that is not below the limit.
    if isinstance(thinking, dict) and isinstance(budget := thinking.get("budget_tokens"), int) and budget >= limit:
        fits = limit > _LEAST_THINKING
        lowered = max(_LEAST_THINKING, limit // 2)
        body["thinking"] = thinking | {"budget_tokens": lowered} if fits else {"type": "disabled"}
    return body
