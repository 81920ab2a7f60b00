"""A model's generation settings and headers. The server checks each request against the SDK's types."""

import json

import pytest
from support.project import harness
from support.providers import run_with_gateway
from support.server import Fail

from metaharness.core.config import ModelConfig
from metaharness.core.errors import UserError
from metaharness.models.base import Message, Request, StreamSink, Tool
from metaharness.models.caller import Caller
from metaharness.models.dialects import CHAT, MESSAGES
from metaharness.models.errors import RejectedError

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
NAMED_SCHEMA = {"name": "reply", "schema": SCHEMA, "strict": True}
SETTINGS = {
    "reasoning_effort": "high",
    "response_schema": SCHEMA,
    "tool_choice": "add",
    "extra_body": {"metadata": {"user_id": "1"}},
}
WRITTEN = {
    "chat": {
        "reasoning_effort": "high",
        "response_format": {"type": "json_schema", "json_schema": NAMED_SCHEMA},
        "tool_choice": {"type": "function", "function": {"name": "add"}},
    },
    "responses": {
        "reasoning": {"effort": "high"},
        "text": {"format": {"type": "json_schema", **NAMED_SCHEMA}},
        "tool_choice": {"type": "function", "name": "add"},
    },
    "messages": {
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
        "tool_choice": {"type": "tool", "name": "add"},
    },
}
TABLES = {"chat": {}, "responses": {"api": "responses"}, "messages": {"provider": "anthropic"}}
USER = "dummy-user-of-the-proxy"


def asking(**settings):
    request = Request(messages=[Message(role="user", content="Add.")], max_tokens=16, **settings)
    return lambda gateway: gateway.call(request, Caller("search"))


@pytest.mark.unit
@pytest.mark.parametrize("dialect", WRITTEN)
@pytest.mark.parametrize("given_by", ["table", "call"])
def test_each_dialect_gets_the_settings_in_its_own_form(tmp_path, serve, dialect, given_by):
    server = serve(lambda asked: "{}")
    of_table, of_call = (SETTINGS, {}) if given_by == "table" else ({"reasoning_effort": "low"}, SETTINGS)
    table = server.settings(**TABLES[dialect], **of_table)
    run_with_gateway(tmp_path, table, asking(tools=[Tool(name="add")], **of_call))
    (asked,) = server.asked
    assert asked.body.items() >= (WRITTEN[dialect] | SETTINGS["extra_body"]).items()


@pytest.mark.unit
def test_a_thinking_budget_comes_on_top_of_the_answer_and_tool_choice_needs_tools(tmp_path, serve):
    server = serve(lambda asked: "hi")
    run_with_gateway(tmp_path, server.settings("anthropic", reasoning_tokens="4k", tool_choice="required"), asking())
    body = server.asked[0].body
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (4016, 4000) and "tool_choice" not in body


@pytest.mark.unit
def test_a_programs_request_gets_the_tables_settings_where_it_has_none(tmp_path, serve):
    server = serve(lambda asked: "hi")
    table = server.settings(reasoning_effort="low", extra_body={"seed": 1, "top_p": 0.5})
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 16, "top_p": 0.9}
    run_with_gateway(tmp_path, table, lambda gateway: gateway.model.forward(CHAT, body, {}, StreamSink(None)))
    assert server.asked[0].body == body | {"reasoning_effort": "low", "seed": 1}


@pytest.mark.unit
def test_headers_are_sent_with_their_variables_filled_in_and_kept_out_of_errors(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("PROXY_USER", USER)
    server = serve(lambda asked: Fail(401, f"no such user: {asked.headers['x-user']}"))
    table = server.settings("anthropic", extra_headers={"X-User": "id ${PROXY_USER}", "Anthropic-Beta": "ours"})
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 16}

    def forward(gateway):
        return gateway.model.forward(MESSAGES, body, {"anthropic-beta": "theirs"}, StreamSink(None))

    with pytest.raises(RejectedError, match=r"no such user: id \[key\]"):
        run_with_gateway(tmp_path, table, forward)
    headers = server.asked[0].headers
    assert (headers["x-user"], headers["anthropic-beta"]) == (f"id {USER}", "theirs,ours")


@pytest.mark.unit
@pytest.mark.parametrize(("value", "fact"), [("", "PROXY_USER"), ("one\r\nhost: other", "HTTP does not allow")])
def test_a_header_that_cannot_be_sent_is_refused_before_any_call(tmp_path, serve, monkeypatch, value, fact):
    monkeypatch.setenv("PROXY_USER", value)
    with pytest.raises(UserError, match=fact):
        run_with_gateway(tmp_path, serve(lambda asked: "hi").settings(extra_headers={"x-user": "${PROXY_USER}"}))


@pytest.mark.unit
@pytest.mark.parametrize(
    ("keys", "fact"),
    [
        ({"extra_body": {"max_tokens": 10**6}}, "use `max_tokens`"),
        ({"extra_body": {"model": "other"}}, "`model`"),
        ({"extra_headers": {"Authorization": "Bearer dummy"}}, "would store a secret"),
        ({"extra_headers": {"x user": "1"}}, "not the name of a header"),
        ({"extra_headers": {"x-price": "$5"}}, "stray"),
        ({"reasoning_effort": "hgih"}, "'high'"),
        ({"provider": "local", "reasoning_effort": "low"}, "does not apply"),
        ({"provider": "anthropic", "api": "chat"}, "does not apply"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, fact):
    with pytest.raises(ValueError, match=fact):
        ModelConfig.parse(**{"provider": "openai", "name": "m"} | keys)


def test_a_harness_and_a_judge_use_the_settings(project, serve):
    model = serve(lambda asked: json.dumps({"n": 1}))
    judge = serve(lambda asked: asked.prompt.rpartition("</answer-")[2].rstrip(">") + ": correct")
    task = {"kind": "qa", "grader": "judge", "judge": judge.settings(reasoning_effort="medium")}
    project.configure(task=task, model=model.settings(reasoning_effort="low"))
    project.write("harness/harness.py", harness(f"return self.ctx.model(episode.input, response_schema={SCHEMA}).text"))
    project.run("search", "--candidates", "0")
    assert project.value("SELECT avg(score) FROM episodes") == 1
    assert {asked.body["reasoning_effort"] for asked in model.asked} == {"low"}
    assert model.asked[0].body["response_format"] == WRITTEN["chat"]["response_format"]
    assert {asked.body["reasoning_effort"] for asked in judge.asked} == {"medium"}
