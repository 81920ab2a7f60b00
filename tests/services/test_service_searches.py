"""Whole searches, from `init` to the verdict, against servers that behave as real services do."""

import tomllib

import pytest
from support.project import Project, harness, tickets
from support.server import Say
from support.services import VLLM, Anthropic, Gemini, Groq, Ollama, OpenAI, OpenRouter
from support.services.groq import TOOL_USE_FAILED
from support.services.manual import documented, pointed_at

import metaharness

pytestmark = pytest.mark.slow

HINT = "Amber is not red."
# It asks for a short answer, with two parameters that some models refuse.
PROPOSAL = harness(
    f"return self.ctx.model(episode.input, system={HINT!r}, max_tokens=16, temperature=0, stop=['\\n']).text"
)


def classify(asked):
    """Take amber for red, unless the prompt has the hint. Answers are worded as a chat model words them."""
    colour = next(word for word in reversed(asked.prompt.split()) if word in ("red", "green", "blue", "amber"))
    if any(HINT in text for _, text in asked.turns):
        return f"{colour}\nThe ticket says so."
    return f"**{colour.replace('amber', 'red')}**"


def propose(asked):
    """Find what the seed gets wrong, write a harness with the hint, and try it."""
    match asked.results:
        case []:
            query = "SELECT DISTINCT data->>'target' FROM events WHERE (data->>'score')::DOUBLE = 0"
            return Say("What does the seed miss?", [("sql", {"query": query}), ("read", {"path": "notes"})])
        case [missed, _]:
            assert "amber" in missed
            return Say(calls=[("write", {"path": "proposals/hint/harness.py", "content": PROPOSAL})])
        case [smoke] if "ok, score 1" in smoke:
            return "The hint mends it."
        case [written]:
            assert "proposals/hint/harness.py" in written
            return Say(calls=[("smoke", {"name": "hint"})])


def both_models(asked):
    return propose(asked) if asked.body.get("tools") else classify(asked)


def search(folder, server, settings):
    """Make a project with the default seed, and search with these settings in this process."""
    Project(folder).write_rows("tickets.csv", tickets(64))
    project = Project(folder / "project")
    metaharness.Project.init(project.root, data=folder / "tickets.csv", input="text", target="label", progress=False)
    written = tomllib.loads((project.root / "metaharness.toml").read_text())
    with pointed_at(server, settings):
        project.configure(task=written["task"], harness=written["harness"], sandbox={"kind": "process"}, **settings)
        project.configure(task={"sizes": {"search": 12, "heldout": 40}})
        metaharness.Project(project.root, progress=False).search(candidates=1, usd=5)
    return project


def scores(project):
    query = "SELECT name, avg(score) FROM episodes JOIN candidates ON candidate = id GROUP BY id, name ORDER BY id"
    return project.rows(query)


@pytest.mark.parametrize("service", [OpenAI, Anthropic, Gemini, OpenRouter, VLLM, Ollama])
def test_a_first_search_reaches_the_right_score_and_the_services_bill(service, tmp_path):
    settings = documented(service)
    with service(both_models, context=settings["proposer"].get("context")) as server:
        project = search(tmp_path, server, settings)

    assert scores(project) == [("seed", 0.75), ("hint", 1)]
    assert project.rows("SELECT verdict, delta FROM promotions") == [("promoted", 0.25)]
    ((usd, input_tokens, output_tokens),) = project.rows(
        "SELECT sum(usd), sum(input_tokens), sum(output_tokens) FROM spend"
    )
    assert usd == pytest.approx(server.bill)
    assert input_tokens == sum(call.input_tokens for call in server.calls)
    assert output_tokens == sum(call.output_tokens for call in server.calls)

    turns = [call for call in server.calls if call.body.get("tools")]
    assert len(turns) == 4
    if service in (OpenAI, Anthropic, OpenRouter):
        assert [turn.read_tokens for turn in turns[1:]] == [turn.input_tokens for turn in turns[:-1]]


def test_the_agent_keeps_its_conversation_after_a_broken_tool_call(tmp_path):
    """huggingface/smolagents#1119. The 400 must not be taken for a full context."""

    def break_the_second_turn_once(asked):
        return TOOL_USE_FAILED if asked.results and not server.refusals else both_models(asked)

    settings = documented(Groq)
    settings["proposer"] = {"kind": "agent", "model": dict(settings["model"])}
    with Groq(break_the_second_turn_once) as server:
        project = search(tmp_path, server, settings)

    _, failed, repeated, *_ = (asked for asked in server.asked if asked.body.get("tools"))
    assert repeated.body == failed.body
    assert scores(project) == [("seed", 0.75), ("hint", 1)]


def test_the_agent_shrinks_a_conversation_that_has_signed_thinking(tmp_path):
    """anomalyco/opencode#46653. The context is smaller than the agent was told, so a request overflows it."""

    def read_until_refused(asked):
        if not asked.body.get("tools"):
            return classify(asked)
        if not server.refusals:
            return Say(calls=[("run", {"command": f"seq {len(server.calls)} 2000"})])
        if any("proposals/hint/harness.py" in result for result in asked.results):
            return "Done."
        return Say(calls=[("write", {"path": "proposals/hint/harness.py", "content": PROPOSAL})])

    with Anthropic(read_until_refused, context=30_000) as server:
        project = search(tmp_path, server, documented(Anthropic))

    assert "prompt is too long" in server.refusals[0].body["error"]["message"]
    assert scores(project) == [("seed", 0.75), ("hint", 1)]
