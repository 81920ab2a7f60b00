"""evals/check_provider.py, against a server that behaves as Anthropic's does."""

import json
import re
import tempfile

import pytest
from support.project import Project, harness
from support.server import Say
from support.services import Anthropic
from support.services.manual import documented, pointed_at

from evals.check_provider import WORDS, main

pytestmark = pytest.mark.slow

KINDS = {word: kind for kind, words in WORDS.items() for word in words}
PROPOSAL = harness("return self.ctx.model(f'What is a {episode.input}?', max_tokens=16).text")


def capable_model(asked, applies_schemas=True):
    tools = [tool["name"] for tool in asked.body.get("tools", [])]
    if asked.results:
        return f"The tool said: {asked.results[0]}"
    if "write" in tools:
        return Say(calls=[("write", {"path": "proposals/check/harness.py", "content": PROPOSAL})])
    if tools:
        return Say(calls=[(tools[0], {})])
    kinds = [KINDS[word] for word in re.findall(r"\w+", asked.prompt) if word in KINDS]
    if not kinds:
        return "OK"
    if applies_schemas and "format" in asked.body.get("output_config", {}):
        return json.dumps({"kind": kinds[-1]})
    return kinds[-1]


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    """Run the command. Return its exit status, the result of each check by its name, and all that it printed."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def check(*arguments):
        status = main([*map(str, arguments), "--sandbox", "process"])
        output = capsys.readouterr().out
        results = {name: result for result, name in re.findall(r"^(ok|FAILED) +(.+?)  ", output, re.M)}
        return status, results, output

    return check


def flags_for(server):
    return ["--model", "anthropic/claude-haiku-5-5", "--base-url", server.url, "--api-key-env", "TEST_KEY"]


def test_a_provider_that_works(check):
    with Anthropic(capable_model) as server:
        status, results, output = check(*flags_for(server))
    assert results == dict.fromkeys(["connection", "default seed", "structured output", "agent proposer"], "ok")
    assert status == 0
    assert f"Spent ${server.bill:.4f} " in output
    assert sum("proposals/check/harness.py" in asked.brief for asked in server.asked) == 2, "one iteration of two turns"


def test_a_schema_that_is_ignored_and_a_limit_that_is_too_low(check, tmp_path):
    server = Anthropic(lambda asked: capable_model(asked, applies_schemas=False))
    with server, pointed_at(server, documented(Anthropic)) as settings:
        Project(tmp_path).configure(**settings)
        status, results, output = check(tmp_path / "metaharness.toml", "--usd", 0.04)
    assert list(results.values()) == ["ok", "ok", "FAILED", "FAILED"]
    assert "ignores the schema" in output
    assert status == 1
    assert server.bill <= 0.04


def test_a_wrong_key(check, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "another-dummy-key")
    with Anthropic(capable_model) as server:
        status, results, output = check(*flags_for(server))
    assert (status, results) == (1, {"connection": "FAILED"})
    assert "Invalid API key" in output
