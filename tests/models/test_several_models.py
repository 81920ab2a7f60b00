"""Projects with tables under [models], and harnesses that ask for a model that is not listed."""

import json
import subprocess
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from support.embeddings import EmbeddingServer
from support.project import COLOURS, harness
from support.server import Fail, Say

import metaharness
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError

PRICES = {
    "strong": {"input": 10, "output": 40},
    "cheap": {"input": 1, "output": 2},
    "text-embedding-3-small": {"input": 3},
}
# The router names the colour, embeddings find the document about it, and the strong model reads that document.
AGENT = """
COLOURS = ["red", "green", "blue", "amber"]
DOCUMENTS = [f"{colour} is the label" for colour in COLOURS]
INDEX = embed(DOCUMENTS)

def solve(text):
    (query,) = embed([chat("cheap", text)])
    closeness = [sum(a * b for a, b in zip(query, vector)) for vector in INDEX]
    return chat("strong", DOCUMENTS[closeness.index(max(closeness))] + " of " + text)
"""
WITH_SDK = """
import openai
client = openai.OpenAI(max_retries=0)

def chat(model, text):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model=model, messages=messages).choices[0].message.content

def embed(texts):
    return [item.embedding for item in client.embeddings.create(model="text-embedding-3-small", input=texts).data]
"""
WITH_HTTP = """
import json, os, urllib.request

def post(path, **body):
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode() if body else None)
    return json.load(urllib.request.urlopen(request))

def chat(model, text):
    reply = post("/chat/completions", model=model, messages=[{"role": "user", "content": text}])
    return reply["choices"][0]["message"]["content"]

def embed(texts):
    return [item["embedding"] for item in post("/embeddings", model="text-embedding-3-small", input=texts)["data"]]
"""
TWO_EPISODES = {"sizes": {"search": 2, "heldout": 2}}


@pytest.fixture
def servers(project, serve):
    """Three servers, all listed. The router is right unless a ticket's number ends in 0."""
    strong = serve(lambda asked: asked.prompt.split()[0])
    cheap = serve(lambda asked: "none" if "0 is" in asked.prompt else asked.prompt.split()[-1])
    with EmbeddingServer() as embedder:
        tables = {
            "model": strong.settings(name="strong", price=PRICES["strong"]),
            "models.router": cheap.settings(name="cheap", price=PRICES["cheap"]),
            "models.search": embedder.settings(price=PRICES["text-embedding-3-small"]),
        }
        project.configure(**tables)
        yield SimpleNamespace(strong=strong, cheap=cheap, embedder=embedder)


def run_seed(project, *lines, **more):
    """Run a seed on two episodes. Return its answer to one, and what the command printed."""
    project.configure(task=TWO_EPISODES).write("harness/harness.py", harness(*lines, **more))
    printed = project.run("search", "--candidates", 0).stderr
    return project.rows("SELECT answer FROM episodes")[0][0], printed


def brief_of(project):
    project.run("workspace", project.root.parent / "desk")
    return (project.root.parent / "desk/BRIEF.md").read_text()


@pytest.mark.parametrize(
    ("client", "as_command"),
    [
        pytest.param(WITH_HTTP, False, id="http"),
        pytest.param(WITH_SDK, False, id="sdk", marks=pytest.mark.slow),
        pytest.param(WITH_SDK, True, id="sdk in a command", marks=pytest.mark.slow),
    ],
)
def test_an_agent_with_a_router_and_embeddings_gets_its_true_score_and_bills(
    project, servers, request, client, as_command
):
    if client is WITH_SDK:
        project.configure(
            sandbox=request.getfixturevalue("bubblewrap") | {"packages": [f"openai=={version('openai')}"]}
        )
    if as_command:
        project.write("harness/agent.py", f"{client}{AGENT}\nprint(solve(input()))")
        project.configure(harness={"command": ["python3", "agent.py"]}, task={"sizes": {"search": 4, "heldout": 2}})
    else:
        project.write("harness/harness.py", harness("return solve(episode.input)", top=client + AGENT))
    printed = project.run("search", "--candidates", 0, "--usd", 5).stderr

    traces = project.traces("c000")
    # Where the router fails, no document is closer than another, so the agent takes the first.
    right = ["0 is" not in trace[0]["input"] or trace[0]["input"].endswith(COLOURS[0]) for trace in traces]
    assert project.json("show", "seed")["score"] == pytest.approx(sum(right) / len(right))
    assert as_command or not all(right)
    assert "not listed" not in printed and not [text for text in project.report()["caveats"] if "not listed" in text]
    for trace in traces:
        assert [event["model"] for event in trace if "model" in event][-3:] == [
            "cheap",
            "text-embedding-3-small",
            "strong",
        ]

    bills = []
    for name, server in zip(PRICES, (servers.strong, servers.cheap, servers.embedder), strict=True):
        output_tokens = getattr(server, "output_tokens", 0)
        usd = (server.input_tokens * PRICES[name]["input"] + output_tokens * PRICES[name].get("output", 0)) / 1e6
        bills.append((name, len(server.asked), server.input_tokens, output_tokens, pytest.approx(usd)))
    columns = "model, sum(calls), sum(input_tokens), sum(output_tokens), sum(usd)"
    assert project.rows(f"SELECT {columns} FROM spend GROUP BY model ORDER BY model") == sorted(bills)
    assert project.json("replay", "seed") == {"replayed": len(traces), "differences": []}
    episode = project.rows("SELECT episode FROM episodes WHERE split = 'search'")[0][0]
    assert "text-embedding-3-small" in project.run("trace", "seed", episode, "--format", "atif").stdout


def test_a_model_is_reached_by_its_name_or_its_table_and_has_its_own_cache(project, servers, serve):
    claude = serve(lambda asked: "from claude")
    project.configure(**{"models.other": claude.settings("anthropic", name="claude")})
    names = [None, "strong", "model", "default", "cheap", "router", "claude"]
    body = f"""
        replies = [self.ctx.model('first last', model=name).text for name in {names}]
        for call in (lambda: self.ctx.model('hi', model='search'), lambda: chat('claude', 'hi')):
            try:
                call()
            except (self.ctx.ModelError, OSError) as error:
                replies.append(error.read().decode() if isinstance(error, OSError) else str(error))
        return [replies, [model['id'] for model in post('/models')['data']], post('/models/cheap')['id']]
    """
    answer, printed = run_seed(project, body, top=WITH_HTTP)
    (*replies, to_embedder, wrong_api), listed, described = json.loads(answer)
    assert replies == ["first"] * 4 + ["last"] * 2 + ["from claude"] and "not listed" not in printed
    assert "embedding model" in to_embedder and servers.embedder.chats == 0
    assert "[models.other]" in wrong_api and "ANTHROPIC_BASE_URL" in wrong_api
    assert listed == ["strong", "cheap", "text-embedding-3-small", "claude"] and described == "cheap"
    assert project.json("replay", "seed")["differences"] == []

    brief = brief_of(project)
    assert "| cheap | $1 in, $2 out |" in brief and "| text-embedding-3-small | $3 |" in brief
    assert "ctx.embed(" in brief and "model=None, system" in brief


def test_an_unlisted_name_goes_to_the_main_model_with_a_notice_that_mends_it(project, serve):
    server = serve(lambda asked: asked.body["model"])
    project.configure(model=server.settings())
    answer, printed = run_seed(project, "return chat('acme/mini-1.5', episode.input)", top=WITH_HTTP)
    assert answer == "scripted" and printed.count("[models.") == 1
    call = project.traces("c000")[0][1]
    assert (call["model"], call["asked_for"], call["unlisted"]) == ("scripted", "acme/mini-1.5", True)
    assert [caveat for caveat in project.report()["caveats"] if "acme/mini-1.5" in caveat]

    lines = [line.strip() for line in printed[printed.index("[models.") :].splitlines()[:5]]
    with (project.root / "metaharness.toml").open("a") as file:
        file.write("\n".join(lines))
    printed = project.run("search", "--candidates", 0).stderr
    assert "further models changed" in printed and "not listed" not in printed
    assert project.rows("SELECT DISTINCT answer FROM episodes") == [("acme/mini-1.5",)]
    assert not [caveat for caveat in project.report()["caveats"] if "acme/mini-1.5" in caveat]


@pytest.mark.slow
def test_a_name_from_a_sealed_episode_is_never_shown_and_any_other_is_bounded(project, serve):
    project.configure(model=serve(lambda asked: "red").settings(), task={"sizes": {"search": 20, "heldout": 40}})
    project.run("search", "--candidates", 0)
    body = """
        self.ctx.model('hi', model='<b>\\x1b[2J"\\n' + 'x' * 5000)
        self.ctx.model('hi', model=episode.input.replace(' ', '-'))
        return episode.input.split()[-1]
    """
    printed = project.submit("leaky", harness(body)).stderr
    assert printed.count("[models.") == 5 and "\x1b[2J" not in printed and "<b>" not in printed
    assert "x" * 101 not in printed

    heldout = project.run("heldout", "leaky")
    caveats = " ".join(project.report()["caveats"])
    assert "The name is not shown" in heldout.stderr and "The name is not shown" in caveats
    sealed = [json.loads(line) for line in (project.state / "sealed/results.jsonl").read_text().splitlines()]
    names = {unlisted["name"] for result in sealed for unlisted in result.get("unlisted", [])[1:]}
    brief_of(project)
    files = [*(project.root.parent / "desk").rglob("*"), *project.state.glob("search/**/*"), *project.state.glob("*")]
    visible = heldout.stdout + heldout.stderr + caveats
    visible += "".join(path.read_bytes().decode(errors="replace") for path in files if path.is_file())
    assert len(names) == 40 and not [name for name in names if name in visible]


def test_a_harness_cannot_reach_past_the_sandbox_with_extra_body(project, serve):
    server = serve(lambda asked: "red", strict=False)
    extras = [
        {"top_p": 0.5},
        {"plugins": [{"id": "web"}]},
        {"service_tier": "priority"},
        {"provider": {"only": ["another"]}},
        {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
        {"previous_response_id": "resp_1"},
    ]
    body = f"""
        outcomes = []
        for extra in {extras}:
            try:
                outcomes.append(self.ctx.model('hi', extra_body=extra).text)
            except self.ctx.ModelError as error:
                outcomes.append(str(error))
        return outcomes
    """
    allowed, *refusals = json.loads(run_seed(project.configure(model=server.settings()), body)[0])
    assert allowed == "red" and [asked.body["top_p"] for asked in server.asked] == [0.5]
    for (key,), refusal in zip(extras[1:], refusals, strict=True):
        assert f"`{key}`" in refusal


def test_the_brief_stops_offering_a_parameter_that_the_model_refuses(project, serve):
    refusal = Fail(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    server = serve(lambda asked: refusal if "temperature" in asked.body else Say("red"))
    run_seed(project.configure(model=server.settings()), "return self.ctx.model(episode.input, temperature=0).text")
    brief = brief_of(project)
    assert "It cannot take `temperature`" in brief and "temperature=None" not in brief and "stop=None" in brief
    assert "response_schema" in brief and "ctx.embed" not in brief


@pytest.mark.slow
def test_an_exported_harness_calls_every_model(project, servers, serve, tmp_path):
    run_seed(project, "return solve(episode.input)", top=WITH_HTTP + AGENT)
    project.run("export", "seed", tmp_path / "bundle")
    assert "strong, cheap, text-embedding-3-small" in next(tmp_path.glob("bundle/*/README.md")).read_text()
    with metaharness.load(tmp_path / "bundle") as loaded:
        assert loaded.run("ticket 1001 is blue") == "blue"
    other = serve(lambda asked: "amber")
    with metaharness.load(tmp_path / "bundle", models={"router": other.settings(name="another")}) as loaded:
        assert loaded.run("ticket 1001 is blue") == "amber"
    with pytest.raises(UserError, match="router"):
        metaharness.load(tmp_path / "bundle", models={"ruoter": {}})


@pytest.mark.slow
def test_check_gives_each_version_its_own_models(project, servers):
    servers.cheap.script = lambda asked: asked.prompt.split()[-1] if asked.body["model"] == "cheap" else "red"
    body = "self.ctx.model('hi', model='strong')", "return self.ctx.model(episode.input, model='router').text"
    project.write("harness/harness.py", harness(*body))
    for arguments in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Start"]):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
        subprocess.run(["git", *settings, *arguments], cwd=project.root, check=True, capture_output=True)

    assert "not listed" not in project.run("check", "--model", "stand-in").stderr
    assert {asked.body["model"] for asked in servers.strong.asked} == {"strong", "stand-in"}
    project.configure(**{"models.router": {"name": "cheaper"}})
    assert "[models.router] has changed" in project.run("check", "--against", "main", status=1).stdout


@pytest.mark.slow
def test_controls_keep_the_further_models(project, servers, serve):
    stand_in = serve(lambda asked: "OK")
    project.configure(controls={"models": [stand_in.settings(name="stand-in")]})
    project.write("harness/harness.py", harness("self.ctx.model('hi', model='router', temperature=0)", "return 'red'"))
    project.run("search", "--candidates", 0)
    body = "self.ctx.model('hi', model='strong')", "return self.ctx.model(episode.input, model='cheap').text"
    project.submit("routed", harness(*body))
    project.run("heldout", "routed")
    assert "not listed" not in project.run("controls").stderr and stand_in.asked
    assert project.value("SELECT score FROM controls WHERE kind = 'model'") > 0.7
    assert any(asked.body.get("temperature") for asked in servers.cheap.asked), "the vote samples the router too"


@pytest.mark.slow
def test_an_outage_of_a_further_model_stops_the_command(project, servers):
    servers.embedder.intercept = lambda body: (503, {"error": {"message": "down"}})
    project.configure(**{"models.search": {"retries": 0}})
    project.write("harness/harness.py", harness("return self.ctx.embed(episode.input)"))
    assert "episodes cannot be run" in project.run("search", "--candidates", 0, status=1).stderr
    assert project.rows("FROM episodes WHERE score IS NOT NULL") == [] and servers.embedder.chats == 0


def test_a_dollar_budget_needs_a_price_for_each_model(project, servers):
    project.configure(**{"models.router": {"price": None}})
    assert "[models.router]" in project.run("search", "--candidates", 0, "--usd", 1, status=2).stderr


MODEL = {"provider": "openai", "name": "one"}


@pytest.mark.unit
@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"models.router": MODEL}, "needs a [model]"),
        ({"model": MODEL, "models.router": MODEL}, "[model] and [models.router]"),
        ({"model": MODEL, "models": MODEL}, "[models.router]"),
        ({"model": MODEL, "models.router": {"provider": "openai"}}, "Add it under [models.router]"),
        ({"model": MODEL, "models.router": {"provider": "openai", "nmae": "two"}}, "`models.router.nmae`"),
        ({"model": MODEL, "models.embeddings": {"provider": "anthropic", "name": "two"}}, 'provider = "openai"'),
        ({"model": MODEL, "models.router": MODEL | {"name": "two", "price": {"input": 1}}}, "price.output"),
    ],
)
def test_tables_that_cannot_work_are_refused(project, tables, words):
    with pytest.raises(UserError) as raised:
        load_config(project.configure(**tables).root / "metaharness.toml")
    assert words in str(raised.value)
