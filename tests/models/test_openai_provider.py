"""What the openai provider does beyond the conformance suite."""

from support.providers import HELLO, run_with_gateway
from support.server import KEY, Fail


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
