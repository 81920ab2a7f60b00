"""The contract of `ProviderKind`, tested on every registered provider and on a plug-in.

A provider that is an `HttpProvider` is pointed at the scripted server, and a cloud's at a `Cloud` in front of that,
once for each of its APIs. Any other needs a branch in `settings` below.
"""

import asyncio
import socket
import subprocess
import sys
import time

import pytest
from conftest import slow
from support.clouds import ROUTES, clouds
from support.entry_point import install_entry_point
from support.providers import HELLO, LOCAL_MODEL, PRICE, charges_in, open_local_model, run_with_gateway, say_hello
from support.proxy import RefusingProxy
from support.server import KEY, Fail, Say

from metaharness.core import registry
from metaharness.core.config import ModelConfig
from metaharness.core.config.model import default_key_variables
from metaharness.core.errors import MetaharnessError, UnavailableError, UserError
from metaharness.models import BUILT_IN
from metaharness.models.base import ConversationState, ForwardingModel, Message, ProviderKind, Request, StreamSink, Tool
from metaharness.models.caller import Caller
from metaharness.models.dialects import DIALECTS
from metaharness.models.errors import ContextLengthError, RefusedRequestError, RejectedError
from metaharness.models.providers.cloud import CloudProvider
from metaharness.models.providers.http import HttpProvider

PLUGIN = """
    import asyncio
    from metaharness.plugins import RefusedError, Reply

    class Plugin:
        def __init__(self, context):
            assert {"base_url", "api_key_env", "allow", "price"} <= set(context.settings)

        async def complete(self, request):
            await asyncio.sleep(0.02)
            if len(request.messages[-1]["content"]) > 40_000:
                raise RefusedError("too long")
            calls = [{"id": "1", "name": tool["name"], "arguments": {}} for tool in request.tools]
            return Reply(text="hi", tool_calls=calls, input_tokens=5, output_tokens=1)
"""
KINDS = {name: registry.find("model", name) for name in BUILT_IN}
CLOUDS = [name for name, kind in KINDS.items() if issubclass(kind, CloudProvider)]
DIRECT_PROVIDERS = [name for name, kind in KINDS.items() if issubclass(kind, HttpProvider) and name not in CLOUDS]
HTTP_PROVIDERS = [*DIRECT_PROVIDERS, *ROUTES]
OTHER_PROVIDERS = [name for name, kind in KINDS.items() if not issubclass(kind, HttpProvider)]

# The clouds share most of their code, so the quick tests take one route through each SDK.
_HTTP_CASES = [
    name if name in (*DIRECT_PROVIDERS, "azure", "bedrock-claude") else slow(name) for name in HTTP_PROVIDERS
]
_OTHER_CASES = [slow(name) if KINDS[name].runs_locally else name for name in OTHER_PROVIDERS]
every_provider = pytest.mark.parametrize("provider", [*_HTTP_CASES, *_OTHER_CASES, "plugged"])
every_http_provider = pytest.mark.parametrize("provider", _HTTP_CASES)


@pytest.fixture
def serve(serve, provider, tmp_path, monkeypatch):
    """For a cloud, the scripted server is behind that cloud's front."""
    if provider not in ROUTES:
        yield serve
        return
    with clouds(tmp_path, monkeypatch) as in_front_of:
        yield lambda *arguments, **options: in_front_of(serve(*arguments, **options))


def well_behaved(asked):
    if len(asked.prompt) > 40_000:
        return Fail(400, "prompt is too long")
    return Say("hi", [("add", {})] if asked.body.get("tools") else [])


@pytest.fixture
def settings(provider, serve, tmp_path, monkeypatch, pytestconfig):
    """The table of a working model. It calls any tool that it is given, and refuses a prompt of 9,000 words."""
    if provider in HTTP_PROVIDERS:
        return serve(well_behaved, delay=0.02).settings(provider)
    if provider == "local":
        open_local_model(pytestconfig)
        return LOCAL_MODEL
    if provider == "plugged":
        install_entry_point(monkeypatch, tmp_path / "site", "metaharness.models", provider, PLUGIN)
        return {"provider": provider, "name": "m", "api_key_env": "TEST_KEY"}
    pytest.fail(f"Give the `settings` fixture a branch that returns a working [model] table for {provider!r}.")


def ask(text, **more):
    return Request(messages=[Message(role="user", content=text)], max_tokens=4, **more)


def limit_of(asked):
    (limit,) = (value for key, value in asked.body.items() if key.startswith("max_"))
    return limit


# Every provider


@pytest.mark.unit
@pytest.mark.parametrize("provider", KINDS)
def test_a_built_in_provider_declares_itself(provider):
    kind = KINDS[provider]
    assert issubclass(kind, ProviderKind) and not kind.__abstractmethods__ and not kind.is_plugin
    assert set(kind.native_dialects) <= set(DIALECTS)
    assert provider not in CLOUDS or provider in [table["provider"] for table in ROUTES.values()]
    assert kind.default_key_variable in [None, *default_key_variables()]
    with pytest.raises(ValueError, match="`options`"):
        ModelConfig.parse(provider=provider, name="m", options={"size": 1})


def test_no_providers_module_imports_a_slow_library():
    libraries = ["aiohttp", "anthropic", "azure.identity", "boto3", "google.auth", "httpx2", "openai"]
    libraries += ["ctranslate2", "genai_prices", "numpy"]
    program = (
        "import sys; from metaharness.core.config import ModelConfig; ModelConfig.all_keys(); "
        f"print(*set({libraries}) & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == []


@every_provider
def test_a_call_stays_within_its_reservation(tmp_path, settings):
    async def work(gateway):
        request = ask("Describe a cat.", system="Be brief.")
        record = await gateway.call(request, Caller("search"))
        usage = record.reply.usage
        assert record.reply.text
        assert 0 < usage.input_tokens <= gateway.model.input_bound(request, ConversationState())
        assert 0 < usage.output_tokens <= request.max_tokens
        return record

    record = run_with_gateway(tmp_path, settings, work)
    (charge,) = charges_in(tmp_path)
    assert charge.settled and charge.cost == record.cost


@every_provider
def test_a_model_has_the_capabilities_that_it_declares(tmp_path, settings):
    async def work(gateway):
        config = gateway.config
        assert isinstance(gateway.model, ForwardingModel) == bool(config.native_dialects)
        with_tool = gateway.call(ask("Add.", tools=[Tool(name="add")]), Caller("search"))
        if config.has_tool_calls:
            reply = (await with_tool).reply
            assert (reply.stop_reason, reply.tool_calls[0].name) == ("tool_calls", "add")
        else:
            with pytest.raises(RefusedRequestError):
                await with_tool

    run_with_gateway(tmp_path, settings, work)


@every_provider
def test_too_long_a_prompt_is_the_requests_fault_and_costs_nothing(tmp_path, settings):
    with pytest.raises(RefusedRequestError, match="too long"):
        run_with_gateway(tmp_path, settings, lambda gateway: gateway.call(ask("word " * 9000), Caller("search")))
    assert all(charge.cost.tokens == 0 for charge in charges_in(tmp_path))


@every_provider
def test_calls_run_at_once_and_one_can_be_cancelled(tmp_path, settings):
    async def work(gateway):
        calls = [asyncio.create_task(gateway.model.complete(ask("Hello."), ConversationState())) for _ in range(3)]
        await asyncio.sleep(0)
        calls[0].cancel()
        return await asyncio.gather(*calls, return_exceptions=True)

    cancelled, *replies = run_with_gateway(tmp_path, settings, work)
    assert isinstance(cancelled, asyncio.CancelledError)
    assert all(reply.text for reply in replies)


@every_provider
def test_an_export_has_the_same_identity_and_no_key(tmp_path, settings):
    async def identity(gateway):
        return gateway.model.identity

    exported = ModelConfig.parse(**settings).for_export(tmp_path).model_dump(exclude_defaults=True)
    first = run_with_gateway(tmp_path, settings, identity)
    assert run_with_gateway(tmp_path, exported, identity) == first
    assert settings["name"] in first and KEY not in f"{first} {exported}"


# Every provider that is reached over HTTP


@every_http_provider
def test_a_tool_conversation(tmp_path, serve, provider):
    def script(asked):
        return f"It is {asked.results[0]}" if asked.results else Say("Looking.", [("add", {"a": 1})], thinking="hm")

    async def talk(gateway):
        caller = Caller("search")
        messages = [Message(role="user", content="sum?")]
        options = {"system": "Be brief.", "tools": [Tool(name="add")], "max_tokens": 10**6, "stop": ["END"]}
        first = (await gateway.call(Request(messages=messages, **options), caller)).reply
        messages.append(Message(role="assistant", content=first.text, tool_calls=first.tool_calls))
        messages.append(Message(role="tool", tool_call_id=first.tool_calls[0].id, content="2"))
        second = (await gateway.call(Request(messages=messages, temperature=0, **options), caller)).reply
        return first, second

    server = serve(script)
    first, second = run_with_gateway(tmp_path, server.settings(provider), talk)
    assert (first.stop_reason, first.tool_calls[0].arguments, second.text) == ("tool_calls", {"a": 1}, "It is 2")
    before, after = server.asked
    assert (after.key, limit_of(after)) == (KEY, 16_000)
    assert after.body["model"].endswith(server.settings(provider)["name"])
    assert after.turns[0] == ("system", "Be brief.")
    assert "temperature" not in before.body and after.body["temperature"] == 0
    if "messages" in after.body:  # The scripted server does not think in the Responses API.
        assert "'hm'" in str(after.body["messages"]), "the model's reasoning must go back with its tool call"
    assert sum(charge.cost.input_tokens for charge in charges_in(tmp_path)) == server.input_tokens


@every_http_provider
def test_a_long_reply_may_be_asked_for_without_streaming(tmp_path, serve, provider):
    server = serve(lambda asked: "hi")
    request = HELLO.model_copy(update={"max_tokens": 64_000})
    settings = server.settings(provider, max_tokens=64_000)
    run_with_gateway(tmp_path, settings, lambda gateway: gateway.call(request, Caller("search")))
    assert limit_of(server.asked[0]) == 64_000


@every_http_provider
def test_cached_tokens_are_counted_and_priced(tmp_path, serve, provider):
    server = serve(lambda asked: Say("hi", cached=100, written=20))
    record = run_with_gateway(tmp_path, server.settings(provider, price=PRICE | {"cache_read": 0.2, "cache_write": 3}))
    assert record.cost.input_tokens == server.input_tokens
    expected = (server.input_tokens - 120) * 2 + 100 * 0.2 + 20 * 3 + server.output_tokens * 10
    assert record.cost.usd == pytest.approx(expected / 1e6)


@every_http_provider
def test_passing_faults_are_retried_and_cost_nothing(tmp_path, serve, provider):
    at_once = {"retry-after-ms": "1"}
    failures = [Fail(429, headers={"retry-after": "1"}), Fail(529, headers=at_once), Fail(500, headers=at_once)]
    replies = iter([*failures, "hi"])
    started = time.monotonic()
    record = run_with_gateway(tmp_path, serve(lambda asked: next(replies)).settings(provider))
    assert (record.reply.text, record.retries) == ("hi", 3)
    assert time.monotonic() - started >= 1 + record.seconds
    assert [charge.cost.usd for charge in charges_in(tmp_path)] == [0, 0, 0, record.cost.usd]


@every_http_provider
@pytest.mark.parametrize(
    ("failure", "error_type", "fact"),
    [
        (Fail(401, f"bad key {KEY}"), RejectedError, "TEST_KEY"),
        (Fail(404), RejectedError, "`name`"),
        (Fail(429, error={"code": "insufficient_quota"}), RejectedError, "funds"),
        (Fail(400, "Your credit balance is too low"), RejectedError, "funds"),
        (Fail(400, "prompt is too long"), ContextLengthError, "prompt is too long"),  # The provider's own words.
        (Fail(503), UnavailableError, "503"),
        (Fail(200, raw=b'{"surprise": 1}'), UnavailableError, "cannot be read"),
        (Fail(200, raw=b"<html>"), UnavailableError, "cannot be read"),
    ],
)
def test_errors_are_typed_by_who_must_act(tmp_path, serve, provider, failure, error_type, fact):
    with pytest.raises(error_type) as raised:
        run_with_gateway(tmp_path, serve(lambda asked: failure).settings(provider, retries=0))
    assert raised.type is error_type
    assert fact in str(raised.value) and KEY not in str(raised.value)


@every_http_provider
def test_a_lost_reply_counts_as_spent_and_a_refused_connection_does_not(tmp_path, serve, provider):
    settings = serve(lambda asked: "late", delay=2).settings(provider, retries=0, timeout=0.5)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        for url in (settings["base_url"], f"http://127.0.0.1:{not_listening.getsockname()[1]}"):
            with pytest.raises(UnavailableError):
                run_with_gateway(tmp_path, settings | {"base_url": url})
    lost, refused = charges_in(tmp_path)
    assert not lost.settled and lost.cost.output_tokens == HELLO.max_tokens
    assert refused.settled and refused.cost.usd == 0


@pytest.mark.parametrize("provider", DIRECT_PROVIDERS)
def test_keys_and_servers_come_only_from_where_the_project_says(tmp_path, serve, provider, monkeypatch):
    async def identity(gateway):
        return gateway.model.identity

    kind = KINDS[provider]
    decoy = serve(lambda asked: "wrong")
    server = serve(lambda asked: "hi")
    monkeypatch.setenv(kind.default_key_variable, "dummy-for-the-real-provider")
    monkeypatch.setenv(DIALECTS[kind.native_dialects[0]].base_url_variable, decoy.settings(provider)["base_url"])
    run_with_gateway(tmp_path, server.settings(provider, api_key_env=None))
    assert (decoy.asked, server.asked[0].key) == ([], "no-key")
    with pytest.raises(UserError, match="UNSET_KEY"):
        run_with_gateway(tmp_path, server.settings(provider, api_key_env="UNSET_KEY"))
    assert run_with_gateway(tmp_path, {"provider": provider, "name": "m"}, identity).endswith(kind.official_url)


@pytest.mark.unit
def test_the_addresses_that_are_in_users_study_ids_stay():
    assert KINDS["openai"].official_url == "https://api.openai.com/v1"
    assert KINDS["anthropic"].official_url == "https://api.anthropic.com"


@every_http_provider
def test_a_proxy_is_not_told_the_key_of_an_https_server(tmp_path, provider, monkeypatch):
    def call_as_a_program_does(gateway):
        return gateway.model.forward(DIALECTS[gateway.config.served_dialects[0]], {}, {}, StreamSink(None))

    table = ROUTES.get(provider, {"provider": provider, "name": "m"})
    settings = table | {"base_url": "https://127.0.0.1:1/v1", "api_key_env": "TEST_KEY"}
    with RefusingProxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        for work in (say_hello, call_as_a_program_does):
            with pytest.raises(MetaharnessError):
                run_with_gateway(tmp_path, settings | {"retries": 0}, work)
    assert len(proxy.requests) >= 2
    assert all(request.startswith("CONNECT 127.0.0.1:1 ") and KEY not in request for request in proxy.requests)
