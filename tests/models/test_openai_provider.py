"""What the openai provider does beyond the conformance suite."""

import json

import pytest
from support.providers import HELLO, charges_in, run_with_gateway
from support.server import KEY, Fail

from metaharness.models.caller import Caller
from metaharness.models.errors import BrokenStreamError, RejectedError
from metaharness.models.proxy import HttpRequest, ModelProxy


def test_a_server_that_wants_max_completion_tokens_gets_it(tmp_path, serve):
    refusal = Fail(400, error={"code": "unsupported_parameter", "param": "max_tokens"})
    server = serve(lambda asked: refusal if "max_tokens" in asked.body else "hi")
    assert run_with_gateway(tmp_path, server.settings()).reply.text == "hi"
    assert server.asked[-1].body["max_completion_tokens"] == HELLO.max_tokens


def test_a_proxy_a_login_and_a_query_in_the_address(tmp_path, serve, monkeypatch):
    proxy = serve(lambda asked: "by proxy")
    server = serve(lambda asked: asked.key)

    def reply_text(**settings):
        return run_with_gateway(tmp_path, server.settings(**settings)).reply.text

    with_login = server.settings()["base_url"].replace("//", "//me:pw@") + "?v=1"
    assert reply_text(base_url=with_login) == "Basic bWU6cHc="
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
    assert reply_text() == "by proxy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert reply_text() == "[key]"


def test_the_providers_account_settings_reach_no_other_server(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer dummy-from-the-environment")
    server = serve(lambda asked: "hi")
    run_with_gateway(tmp_path, server.settings())
    assert server.asked[0].key == KEY


def test_a_table_that_names_an_api_which_the_server_lacks_is_at_fault(tmp_path, serve):
    with pytest.raises(RejectedError, match='api = "chat"'):
        run_with_gateway(tmp_path, serve(lambda asked: Fail(404)).settings(api="responses"))


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 10, "completion_tokens": 2, "cost": 0.0001}])
def test_a_stream_that_ends_in_an_error_is_not_booked_at_its_whole_limit(tmp_path, serve, usage):
    """OpenRouter's form: openrouter.ai/docs/api/reference/errors-and-debugging."""
    ending = {"error": {"code": 502, "message": "lost"}, "choices": [{"delta": {}, "finish_reason": "error"}]}
    events = [{"choices": [{"delta": {"content": "Hel"}}]}, ending | {"usage": usage}]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    server = serve(lambda asked: Fail(200, raw=stream, headers={"content-type": "text/event-stream"}))
    body = {"model": "any", "messages": [{"role": "user", "content": "Hi."}], "stream": True}
    request = HttpRequest({"method": "POST", "path": "/v1/chat/completions", "body": json.dumps(body)})
    with pytest.raises(BrokenStreamError, match="lost"):
        run_with_gateway(
            tmp_path, server.settings(), lambda gateway: ModelProxy(gateway, Caller("search")).serve(request, print)
        )
    (charge,) = charges_in(tmp_path)
    assert charge.cost.usd == 0.0001 if usage else 0 < charge.cost.output_tokens < 100
