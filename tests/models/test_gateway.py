"""The gateway and both hosted providers, through their real SDKs."""

import asyncio
import socket
import time

import pytest
from support.proxy import RefusingProxy
from support.server import KEY, Fail, Say

from metaharness.archive.store import Archive
from metaharness.core.config import BudgetConfig, ModelConfig
from metaharness.core.errors import BudgetExhaustedError, MetaharnessError, UnavailableError, UserError
from metaharness.models import open_model
from metaharness.models.base import Message, RefusedRequestError, RejectedError, Request, StreamSink, Tool, Usage
from metaharness.models.budget import Budget
from metaharness.models.caller import Caller
from metaharness.models.dialects import CHAT, MESSAGES
from metaharness.models.gateway import Gateway
from metaharness.models.prices import Prices

both = pytest.mark.parametrize("dialect", ["anthropic", "openai"])
PRICE = {"input": 2, "output": 10}
HELLO = Request(messages=[Message(role="user", content="hello " * 100)], max_tokens=50)


@pytest.fixture
def use(tmp_path):
    """Runs `work(gateway)`, by default one call, and returns its value. `use.charges()` is what was journalled."""

    def run(settings, work=lambda gateway: gateway.call(HELLO, Caller("search")), **limits):
        async def main():
            config = ModelConfig.parse(**{"price": PRICE} | settings)
            model = await open_model(config, tmp_path, print)
            try:
                return await work(Gateway(config, model, Budget(BudgetConfig(**limits), Archive(tmp_path))))
            finally:
                await model.close()

        return asyncio.run(main())

    run.charges = lambda: sorted(Archive(tmp_path).charges(), key=lambda charge: charge.id)
    return run


@both
def test_a_tool_conversation(use, serve, dialect):
    def script(asked):
        return f"It is {asked.results[0]}" if asked.results else Say("Looking.", [("add", {"a": 1})], thinking="hm")

    async def talk(gateway):
        caller, messages = Caller("search"), [Message(role="user", content="sum?")]
        options = {"system": "Be brief.", "tools": [Tool(name="add")], "max_tokens": 10**6, "stop": ["END"]}
        first = (await gateway.call(Request(messages=messages, **options), caller)).reply
        messages += [Message(role="assistant", content=first.text, tool_calls=first.tool_calls)]
        messages += [Message(role="tool", tool_call_id=first.tool_calls[0].id, content="2")]
        return first, await gateway.call(Request(messages=messages, temperature=0, **options), caller)

    server = serve(script)
    first, second = use(server.settings(dialect), talk)
    assert (first.stop_reason, first.tool_calls[0].arguments, second.reply.text) == ("tool_calls", {"a": 1}, "It is 2")
    before, after = server.asked
    assert (after.key, after.body["model"], after.body["max_tokens"]) == (KEY, "scripted", 16_000)
    assert after.turns[0] == ("system", "Be brief.")
    assert "temperature" not in before.body and after.body["temperature"] == 0
    assert "'hm'" in str(after.body["messages"]), "the model's reasoning must go back with its tool call"
    assert sum(charge.cost.input_tokens for charge in use.charges()) == server.input_tokens


def test_a_long_reply_may_be_asked_for_without_streaming(use, serve):
    server, request = serve(lambda asked: "hi"), HELLO.model_copy(update={"max_tokens": 64_000})
    use(server.settings("anthropic", max_tokens=64_000), lambda gateway: gateway.call(request, Caller("search")))
    assert server.asked[0].body["max_tokens"] == 64_000


@both
def test_cached_tokens_are_counted_and_priced(use, serve, dialect):
    server = serve(lambda asked: Say("hi", cached=100, written=20))
    exchange = use(server.settings(dialect, price=PRICE | {"cache_read": 0.2, "cache_write": 3}))
    assert exchange.cost.input_tokens == server.input_tokens
    expected = (server.input_tokens - 120) * 2 + 100 * 0.2 + 20 * 3 + server.output_tokens * 10
    assert exchange.cost.usd == pytest.approx(expected / 1e6)


@pytest.mark.parametrize(
    ("provider", "name", "usd"),
    [("anthropic", "claude-haiku-4-5", 0.006), ("openai", "gpt-4o-mini", 0.00075), ("openai", "mine", None)],
)
def test_known_models_need_no_price(provider, name, usd):
    cost = Prices(ModelConfig.parse(provider=provider, name=name)).cost(Usage(input_tokens=1000, output_tokens=1000))
    assert cost.usd == pytest.approx(usd)


@both
def test_passing_faults_are_retried_and_cost_nothing(use, serve, dialect):
    now = {"retry-after-ms": "1"}
    replies = iter([Fail(429, headers={"retry-after": "1"}), Fail(529, headers=now), Fail(500, headers=now), "hi"])
    started = time.monotonic()
    exchange = use(serve(lambda asked: next(replies)).settings(dialect))
    assert (exchange.reply.text, exchange.retries) == ("hi", 3)
    assert time.monotonic() - started >= 1 + exchange.seconds
    assert [charge.cost.usd for charge in use.charges()] == [0, 0, 0, exchange.cost.usd]


@both
@pytest.mark.parametrize(
    ("failure", "error", "words"),
    [
        (Fail(401, f"bad key {KEY}"), RejectedError, "Check the key in TEST_KEY"),
        (Fail(404), RejectedError, "`name` and `base_url`"),
        (Fail(429, error={"code": "insufficient_quota"}), RejectedError, "Add funds"),
        (Fail(400, "Your credit balance is too low"), RejectedError, "Add funds"),
        (Fail(400, "prompt is too long"), RefusedRequestError, "prompt is too long"),
        (Fail(503), UnavailableError, "503"),
        (Fail(200, raw=b'{"surprise": 1}'), UnavailableError, "cannot be read"),
        (Fail(200, raw=b"<html>"), UnavailableError, "cannot be read"),
    ],
)
def test_errors_are_typed_by_who_must_act(use, serve, dialect, failure, error, words):
    with pytest.raises(error) as raised:
        use(serve(lambda asked: failure).settings(dialect, retries=0))
    assert raised.type is error and words in str(raised.value) and KEY not in str(raised.value)


@both
def test_a_lost_reply_counts_as_spent_and_a_refused_connection_does_not(use, serve, dialect):
    settings = serve(lambda asked: "late", delay=2).settings(dialect, retries=0, timeout=0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in (settings["base_url"], f"http://127.0.0.1:{closed.getsockname()[1]}"):
            with pytest.raises(UnavailableError):
                use(settings | {"base_url": url})
    lost, refused = use.charges()
    assert not lost.settled and lost.cost.output_tokens == 50
    assert refused.settled and refused.cost.usd == 0


def test_a_server_that_wants_max_completion_tokens_gets_it(use, serve):
    refusal = Fail(400, error={"code": "unsupported_parameter", "param": "max_tokens"})
    server = serve(lambda asked: refusal if "max_tokens" in asked.body else "hi")
    assert use(server.settings()).reply.text == "hi"
    assert server.asked[-1].body["max_completion_tokens"] == 50


@both
def test_keys_and_servers_come_only_from_where_the_project_says(use, serve, dialect, monkeypatch):
    decoy, server = serve(lambda asked: "wrong"), serve(lambda asked: "hi")
    monkeypatch.setenv(f"{dialect.upper()}_API_KEY", "dummy-for-the-real-provider")
    monkeypatch.setenv(f"{dialect.upper()}_BASE_URL", decoy.settings(dialect)["base_url"])
    use(server.settings(dialect, api_key_env=None))
    assert (decoy.asked, server.asked[0].key) == ([], "no-key")
    with pytest.raises(UserError, match="UNSET_KEY"):
        use(server.settings(dialect, api_key_env="UNSET_KEY"))
    default = use({"provider": dialect, "name": "m"}, lambda gateway: asyncio.sleep(0, gateway.model))
    assert f"https://api.{dialect}.com" in default.identity


def test_a_proxy_a_login_and_a_query_in_the_address(use, serve, monkeypatch):
    proxy, server = serve(lambda asked: "by proxy"), serve(lambda asked: asked.key)
    address = server.settings()["base_url"]
    assert use(server.settings(base_url=address.replace("//", "//me:pw@") + "?v=1")).reply.text == "Basic bWU6cHc="
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
    assert use(server.settings()).reply.text == "by proxy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert use(server.settings()).reply.text == "[key]"


@both
def test_a_proxy_is_not_told_the_key_of_an_https_server(use, dialect, monkeypatch):
    def call_as_a_program_does(gateway):
        return gateway.model.forward({"openai": CHAT, "anthropic": MESSAGES}[dialect], {}, {}, StreamSink(None))

    settings = {"provider": dialect, "name": "m", "base_url": "https://127.0.0.1:1/v1", "api_key_env": "TEST_KEY"}
    with RefusingProxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        with pytest.raises(MetaharnessError):
            use(settings | {"retries": 0})
        with pytest.raises(MetaharnessError):
            use(settings, call_as_a_program_does)
    assert len(proxy.heard) >= 2
    assert all(request.startswith("CONNECT 127.0.0.1:1 ") and KEY not in request for request in proxy.heard)


@pytest.mark.parametrize("limit", [{"usd": 0.02}, {"tokens": 6000}])
def test_concurrent_calls_cannot_pass_the_cap(use, serve, limit):
    server = serve(lambda asked: "word " * 100, delay=0.02)

    def flood(gateway):
        return asyncio.gather(*(gateway.call(HELLO, Caller("search")) for _ in range(64)), return_exceptions=True)

    for _ in range(2):  # the second run starts from the journal
        outcomes = use(server.settings(), flood, **limit)
        assert any(isinstance(outcome, BudgetExhaustedError) for outcome in outcomes)
    billed = {
        "usd": (server.input_tokens * 2 + server.output_tokens * 10) / 1e6,
        "tokens": server.input_tokens + server.output_tokens,
    }
    ((name, cap),) = limit.items()
    assert 0.8 * cap < billed[name] <= cap


def test_the_providers_account_settings_reach_no_other_server(use, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer dummy-from-the-environment")
    server = serve(lambda asked: "hi")
    use(server.settings())
    assert server.asked[0].key == KEY


def test_a_reply_that_cannot_be_stored_is_mended(use, serve):
    reply = use(serve(lambda asked: Say("half \ud83d", [("add", '{"x": 1e999}')])).settings()).reply
    assert (reply.text, reply.tool_calls[0].arguments) == ("half ?", '{"x": Infinity}')
