"""The contract of `ProposerKind`, tested on every registered proposer and on a plug-in.

Each kind needs an entry in `SCENARIOS` that makes it improve the test project's seed.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
from support.coding_agents import PRICE, PROVIDERS, WRITE_PROPOSAL, all_tool_results, run_shell
from support.entry_point import install_entry_point
from support.project import PERFECT, harness, proposing
from support.server import KEY, Fail, Say

import metaharness
from metaharness.core import registry
from metaharness.core.config import ProposerConfig
from metaharness.core.config.proposer import origin_writes_code
from metaharness.proposers import BUILT_IN
from metaharness.proposers.base import ProposerKind

SEED = harness("return episode.input.split()[-1] if READS else 'red'", top="READS = False")
COMMAND = """
    import urllib.request
    body = json.dumps({"messages": [{"role": "user", "content": "Write it."}]}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    propose("asked", reply["choices"][0]["message"]["content"])
"""
PLUGIN = """
    from metaharness.plugins import Proposal

    class Plugin:
        def __init__(self, context):
            assert (context.settings["command"], context.settings["files"]) == ([], [])

        async def propose(self, workspace):
            proposal = Proposal("asked", {"harness.py": await workspace.ask(workspace.brief)})
            assert "Mean score 1.000" in await workspace.smoke(proposal, split="train", count=1)
            assert "c000" in await workspace.sql("SELECT id FROM candidates")
            return [proposal]
"""


@dataclass
class Scenario:
    """How to make a kind propose a perfect harness.

    `script` plays its model, `keys` go under [proposer], and `check(project)` tests what only this kind promises.
    """

    script: Callable | None = None
    provider: str = "openai"
    keys: dict = field(default_factory=dict)
    sandboxes: tuple = ("process",)
    is_slow: bool = False
    check: Callable = lambda project: None


def agent_script(asked):
    if asked.step:
        return "Done."
    return Say(calls=[("write", {"path": "proposals/p/harness.py", "content": PERFECT})])


def coding_agent(kind):
    steps = [
        run_shell(kind, "cat archive/candidates/c000/scores.json; env | grep API_KEY"),
        run_shell(kind, f"{WRITE_PROPOSAL}; proposer-tool smoke last-word --count 1"),
        "Done.",
    ]
    return Scenario(
        script=lambda asked: steps[len(all_tool_results(asked))],
        provider=PROVIDERS[kind],
        sandboxes=("bubblewrap", "docker"),
        is_slow=True,
        check=check_coding_agent,
    )


def check_coding_agent(project):
    assert project.rows("SELECT name, hypothesis FROM candidates WHERE id = 'c001'") == [
        ("last-word", "The label is the last word.")
    ]
    assert project.value("SELECT files_read FROM iterations") == ["archive/candidates/c000/scores.json"]
    assert (project.state / "proposer/notes/memo").read_text() == "seen\n"
    transcript = project.transcript(1)
    kinds = [event["kind"] for event in transcript]
    assert kinds == ["model", "action", "model", "log", "action", "action", "model", "output"]
    assert "Mean score 1.000" in transcript[5]["result"], "its own shell tool showed it the smoke run"
    assert "archive/candidates/c000/source" in str(transcript[0]["request"]), "the prompt holds the brief"
    assert transcript[2]["request"]["after_messages"]
    assert '"score": 0.25' in transcript[1]["result"] and KEY not in transcript[1]["result"]


SCENARIOS = {
    "agent": Scenario(agent_script),
    "claude-code": coding_agent("claude-code"),
    "codex": coding_agent("codex"),
    "command": Scenario(lambda asked: PERFECT, keys=proposing(COMMAND)),
    "tuner": Scenario(),
    "plugged": Scenario(lambda asked: PERFECT),
}
KINDS = [*BUILT_IN, "plugged"]


def scenario_of(kind):
    if kind not in SCENARIOS:
        pytest.fail(f"Add a Scenario for {kind!r} to SCENARIOS, in which it proposes a perfect harness.")
    return SCENARIOS[kind]


def cases(kinds, *, in_every_sandbox):
    """Return the parameters (kind, sandbox) for a test."""
    found = []
    for kind in kinds:
        scenario = SCENARIOS.get(kind, Scenario())
        marks = [pytest.mark.slow, pytest.mark.long] if scenario.is_slow else []
        sandboxes = scenario.sandboxes if in_every_sandbox else scenario.sandboxes[:1]
        found += [pytest.param(kind, sandbox, marks=marks) for sandbox in sandboxes]
    return found


@pytest.fixture
def server(kind, sandbox, project, serve, tmp_path, monkeypatch):
    """Sets the project up for the kind's scenario, and returns its model's server."""
    scenario = scenario_of(kind)
    if kind not in BUILT_IN:
        install_entry_point(monkeypatch, tmp_path / "site", "metaharness.proposers", kind, PLUGIN)
    server = serve(scenario.script, strict=not scenario.is_slow)
    model = server.settings(scenario.provider, price=PRICE)
    project.write("harness/harness.py", SEED)
    project.configure(proposer={"kind": kind, "model": model, **scenario.keys}, sandbox=sandbox)
    return server


def search(project, **options):
    return metaharness.Project(project.root, progress=False).search(candidates=1, usd=50, **options)


@pytest.mark.unit
@pytest.mark.parametrize("kind", BUILT_IN)
def test_a_built_in_kind_checks_its_own_settings(kind):
    scenario = scenario_of(kind)
    without_model = {"kind": kind, **scenario.keys}
    table = without_model | {"model": {"provider": scenario.provider, "name": "m"}}
    config = ProposerConfig.parse(**table)
    assert isinstance(config, ProposerKind) and not config.is_plugin
    assert origin_writes_code(kind) == config.writes_code
    assert {"command", "files", "turns", "context"} <= set(config.settings_with_all_keys())
    with pytest.raises(ValueError, match="`options`"):
        ProposerConfig.parse(**table, options={"size": 1})
    if config.needs_model:
        with pytest.raises(ValueError, match=r"\[proposer.model\]"):
            ProposerConfig.parse(**without_model)
        with pytest.raises(ValueError, match='provider = "'):
            ProposerConfig.parse(**without_model, model={"provider": "local", "name": "m"})
    else:
        assert ProposerConfig.parse(**without_model).model is None


def test_no_built_in_kinds_module_imports_a_slow_library():
    modules = ", ".join(target.partition(":")[0] for target in BUILT_IN.values())
    slow = "{'aiohttp', 'docker', 'duckdb', 'jinja2', 'numpy', 'optuna', 'metaharness.archive.store'}"
    program = f"import sys, {modules}; print(*{slow} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == []


@pytest.mark.parametrize(("kind", "sandbox"), cases(KINDS, in_every_sandbox=True), indirect=["sandbox"])
def test_an_iteration_leaves_a_candidate_and_is_paid_for(project, kind, server):
    assert search(project).promoted == "c001"
    assert project.rows("SELECT origin, status FROM candidates WHERE id = 'c001'") == [(kind, "evaluated")]
    assert project.value("SELECT min(score) FROM episodes WHERE candidate = 'c001'") == 1
    assert project.rows("SELECT proposer, failure FROM iterations") == [(kind, "")]
    spend = project.rows("SELECT role, calls, input_tokens, output_tokens FROM spend")
    if registry.find("proposer", kind).uses_model:
        assert spend == [("proposer", len(server.asked), server.input_tokens, server.output_tokens)]
        assert sum(event["kind"] == "model" for event in project.transcript(1)) == len(server.asked)
    else:
        assert spend == server.asked == []
    scenario_of(kind).check(project)


WITH_MODEL = [kind for kind in KINDS if registry.find("proposer", kind).uses_model]


@pytest.mark.parametrize(("kind", "sandbox"), cases(WITH_MODEL, in_every_sandbox=False), indirect=["sandbox"])
def test_an_outage_stops_the_search_and_leaves_the_iteration_to_be_resumed(project, server):
    server.script = lambda asked: Fail(401, "key revoked")
    with pytest.raises(metaharness.MetaharnessError, match="key revoked") as raised:
        search(project.configure(task={"sizes": {"search": 4, "heldout": 4}}), heldout=False)
    assert raised.value.exit_status == 1
    assert project.rows("FROM iterations") == []
