"""Third parties' tasks, models, sandboxes and proposers, found through a real dist-info."""

import configparser
import re
import sys
import textwrap
import tomllib

import pytest
from support.docs import PAGES, blocks
from support.project import ECHO, PERFECT, Project, harness, proposing
from support.server import KEY

import metaharness
from metaharness import MetaharnessError, plugins
from metaharness.archive.store import Archive

DECLARED, NAMED = blocks("plugins.md", "ini")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package of one module, whose entry points are given as `group={"name": "attribute"}`."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def add(module, source, **groups):
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        points = configparser.ConfigParser()
        for group, entries in groups.items():
            points[f"metaharness.{group}"] = {name: f"{module}:{value}" for name, value in entries.items()}
        with (info / "entry_points.txt").open("w") as file:
            points.write(file)
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        modules.append(module)
        return site

    yield add
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def acme(install, bubblewrap):
    """The manual's package."""
    declared = tomllib.loads(DECLARED)["project"]["entry-points"]
    groups = {g.split(".")[1]: {n: v.split(":")[1] for n, v in entries.items()} for g, entries in declared.items()}
    return install("acme", "".join(blocks("plugins.md", "python")), **groups)


def test_the_manuals_plugins(tmp_path, install, acme):
    install("unused", "raise SystemExit('imported')", models={"unused": "Nothing"})
    project = Project(tmp_path / "project").configure(**tomllib.loads(NAMED))
    project.write("harness/harness.py", ECHO)
    opened = metaharness.Project(project.root)
    assert opened.search(usd=1).promoted == "c001"
    caveats = opened.report()["caveats"]
    assert any("rewriter" in caveat and "plug-in" in caveat for caveat in caveats)
    assert any("jail" in caveat and "user, memory" in caveat for caveat in caveats)
    assert opened.candidates()["origin"].tolist() == ["seed", "rewriter"]
    ((tokens, more, usd),) = project.rows("SELECT sum(input_tokens), sum(output_tokens), sum(usd) FROM spend")
    assert tokens > 0 and usd == pytest.approx((tokens + 5 * more) / 1e6)
    with metaharness.load(opened.export("promoted", tmp_path / "out")) as loaded:
        assert loaded.run("20 + 22") == "42"

    assert all(f"`{name}`" in PAGES["plugins.md"] for name in plugins.__all__)


@pytest.mark.slow
def test_the_commands_with_plugins_and_an_edit_to_them(tmp_path, acme, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(acme))
    project = Project(tmp_path / "project").configure(**tomllib.loads(NAMED))
    project.write("harness/harness.py", ECHO)
    project.configure(proposer=proposing(f"propose('p', {PERFECT!r})") | {"options": None})
    project.run("search", "--candidates", 1, "--no-heldout")
    assert project.value("SELECT status FROM candidates WHERE name = 'p'") == "evaluated"
    listed = project.json("doctor")["checks"]["plug-ins"].splitlines()
    assert any("sandbox jail" in line and "acme 1.0" in line for line in listed)
    replay = project.json("replay", "seed")
    assert replay["replayed"] > 0 and replay["differences"] == []
    assert project.json("verify")["faults"] == []
    (acme / "acme.py").write_text((acme / "acme.py").read_text() + "# edited\n")
    said = project.run("search", "--candidates", 0, "--no-heldout").stderr
    assert project.value("SELECT count(*) FROM studies") == 2
    assert any(all(part in line for part in ("grader", "model", "sandbox")) for line in said.splitlines())


@pytest.mark.slow
def test_a_model_serves_the_agent_and_a_command_harness(project, install):
    source = """
        from metaharness.plugins import Reply
        class Both:
            def __init__(self, context): pass
            async def complete(self, request):
                last = request.messages[-1]
                if request.tools and last["role"] == "user":
                    arguments = {"command": "cp -r archive/candidates/c000/source proposals/p; echo > proposals/p/x"}
                    return Reply(text="", tool_calls=[{"id": "1", "name": "run", "arguments": arguments}])
                return Reply(text=(last["content"].split() or ["Done."])[-1], input_tokens=1, output_tokens=1)
    """
    install("both", source, models={"both": "Both"})
    program = """
        import json, os, sys, urllib.request
        body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
        reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
        print(reply["choices"][0]["message"]["content"])
    """
    project.write("harness/main.py", program)
    model = {"provider": "both", "name": "m"}
    project.configure(model=model, proposer={"kind": "agent", "model": model}, harness={"command": "python3 main.py"})
    opened = metaharness.Project(project.root)
    opened.search(candidates=1, heldout=False)
    assert opened.candidates()[["name", "score"]].to_numpy().tolist() == [["seed", 1], ["p", 1]]


def test_a_model_goes_through_the_gateway(project, install):
    source = """
        import os
        from metaharness.plugins import RefusedError, Reply
        asked = []
        class Moody:
            def __init__(self, context, mood="fine"):
                self.key, self.mood = os.environ[context.settings["api_key_env"]], mood
            async def complete(self, request):
                asked.append(request)
                if self.mood == "broken":
                    raise KeyError(self.key)
                if len(asked) == 1:
                    raise ConnectionRefusedError
                if "red" in request.messages[-1]["content"]:
                    raise RefusedError("too red")
                return Reply(text=self.key, input_tokens=10, output_tokens=2)
    """
    install("moody", source, models={"moody": "Moody"})
    model = {"provider": "moody", "name": "m", "api_key_env": "TEST_KEY", "max_tokens": 5}
    project.configure(model=model).write("harness/harness.py", ECHO)
    opened = metaharness.Project(project.root)
    with pytest.raises(MetaharnessError, match="price"):
        opened.search(candidates=0, usd=1)
    opened.search(candidates=0, tokens=10, heldout=False)
    assert sys.modules["moody"].asked == []
    opened.search(candidates=0, heldout=False)
    assert {request.max_tokens for request in sys.modules["moody"].asked} == {5}
    assert project.rows("SELECT status, answer, count(*) FROM episodes GROUP BY ALL ORDER BY 1") == [
        ("error", None, 5),
        ("ok", "[key]", 15),
    ]
    project.configure(model={"options": {"mood": "broken"}})
    with pytest.raises(MetaharnessError, match=r"moody 1.0.*KeyError.*moody.py:11") as raised:
        opened.search(candidates=0)
    assert KEY not in str(raised.value)
    assert project.rows("SELECT count(DISTINCT id), (SELECT count(score) FROM episodes) FROM studies") == [(2, 0)]


@pytest.mark.slow
def test_a_proposer_pays_for_its_model_and_its_files_are_checked(project, install, serve):
    source = """
        from metaharness.plugins import Proposal
        class Asking:
            def __init__(self, context): pass
            async def propose(self, workspace):
                if workspace.iteration == 1:
                    raise ValueError("not yet")
                written = await workspace.ask(workspace.brief, max_tokens=500)
                inside = Proposal("in", {"harness.py": written}, fixes=["abcd"])
                return [Proposal("out", {"harness.py": written, "../x": b""}), inside]
    """
    install("asking", source, proposers={"asking": "Asking"})
    project.configure(proposer={"kind": "asking", "model": serve(lambda asked: PERFECT).settings()})
    metaharness.Project(project.root).search(candidates=2, heldout=False)
    assert project.rows("SELECT name, status FROM candidates ORDER BY id")[1:] == [
        ("out", "invalid"),
        ("in", "evaluated"),
    ]
    assert Archive(project.state).candidates["c002"].fixes == ["abcd"]
    failure = project.value("SELECT failure FROM iterations WHERE number = 1")
    assert all(part in failure for part in ("ValueError", "asking.py:7", "not yet"))
    assert project.rows("SELECT role, calls FROM spend") == [("proposer", 1)]
    assert [event["kind"] for event in project.transcript(2)] == ["input", "model"]


FAULTY = """
class Sized:
    def __init__(self, context, size: int):
        self.share = 1 / size
    def complete(self, request): pass
    def start(self, launch): pass
"""


@pytest.mark.parametrize(
    ("section", "name", "options", "facts"),
    [
        ("task", "sizde", None, [r"toml:\d+", "`task.kind`", "sizde", "`sized`"]),
        ("proposer", "seed", None, ["`proposer.kind`", "seed"]),
        ("proposer", "twice", None, ["faulty 1.0", "lame 1.0", "twice"]),
        ("proposer", "lame", None, ["lame 1.0", "ModuleNotFoundError"]),
        ("proposer", "tuner", {"size": 1}, ["`options`", "tuner"]),
        ("proposer", "sized", None, ["option", "`size`"]),
        ("proposer", "sized", {"szie": 1}, ["`szie`", "`size`"]),
        ("proposer", "sized", {"size": "1"}, ["`size`", "integer"]),
        ("proposer", "sized", {"size": 0}, ["ZeroDivisionError", "faulty.py:4"]),
        ("model", "sized", {"size": 1}, [r"async def complete\(self, request\)"]),
        ("sandbox", "sized", {"size": 1}, ["sized", "enforces"]),
        ("task", "sized", {"size": 1}, ["`grade`"]),
    ],
)
def test_a_plugin_that_cannot_be_used(project, install, section, name, options, facts):
    sized = {"sized": "Sized"}
    proposers = dict.fromkeys(("sized", "twice", "seed"), "Sized")
    install("faulty", FAULTY, tasks=sized, models=sized, sandboxes=sized, proposers=proposers)
    install("lame", "import not_installed", proposers={"lame": "Lame", "twice": "Lame"})
    named = {"provider": name, "name": "m"} if section == "model" else {"kind": name}
    project.configure(**{section: named | {"options": options}}).write("harness/harness.py", harness("return 1"))
    with pytest.raises(MetaharnessError) as raised:
        metaharness.Project(project.root).search(candidates=0)
    assert raised.value.exit_status == 2
    assert [fact for fact in facts if not re.search(fact, str(raised.value))] == []
    assert not project.state.exists()
