"""The methods of `Project` that stand for the commands, called from Python."""

import dataclasses
import inspect
import json
import os
import re
import signal
import threading
from urllib.request import ProxyHandler, build_opener

import pytest
from support import project as support
from support.docs import PAGES
from support.project import ALWAYS_RED, PERFECT, harness, tickets

import metaharness
from metaharness import MetaharnessError, Project


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A project in which c001 is promoted over the seed."""
    files = support.Project(tmp_path_factory.mktemp("methods"))
    files.write_rows("tickets.csv", tickets())
    files.write("harness/harness.py", ALWAYS_RED)
    task = {"kind": "classification", "data": "tickets.csv", "input": "text", "target": "label"}
    files.configure(task=task | {"sizes": {"search": 10, "heldout": 30}}, sandbox={"kind": "process"})
    project = Project(files.root, progress=False)
    project.submit(files.write("better/harness.py", f"import json\n{PERFECT}").parent)
    assert project.heldout().promoted == "c001"
    return files


@pytest.fixture
def promoted(files):
    return Project(files.root, progress=False)


def test_results_have_what_the_commands_print_as_json(files, promoted):
    for arguments, result in (
        (["verify"], dataclasses.asdict(promoted.verify())),
        (["replay", "best"], dataclasses.asdict(promoted.replay("best"))),
        (["check", "best", "--against", "seed"], promoted.check("best", against="seed").to_json()),
        (["compare", files.root], Project.compare(files.root).to_json()),
        (["list"], [row.to_json() for row in promoted.list_candidates()]),
        (["show", "best"], promoted.show("best")),
        (["diff", "seed", "best"], promoted.diff("seed", "best")),
    ):
        assert files.json(*arguments) == result, arguments
    assert {type(promoted.show("best")), type(promoted.diff("seed", "best")), type(promoted.report())} == {dict}


def test_findings_are_returned_and_not_raised(project):
    opened = Project(project.root, progress=False)
    project.write("harness/harness.py", harness("return os.urandom(8).hex()", top="import os"))
    outcome = opened.search(candidates=0)
    assert (outcome.stop_reason, outcome.best_name, outcome.best_score) == ("seeds_only", "seed", 0)
    assert json.loads(json.dumps(dataclasses.asdict(outcome)))["best"] == "c000"
    episode = opened.describe("seed").results[0].episode
    replay = opened.replay("seed", episode)
    assert replay.replayed == 1 and replay.differences[0]["episode"] == episode

    next(project.state.glob("search/*/candidates/c000/traces/*")).write_text("{}\n")
    assert opened.verify(regrade=False).faults
    project.configure(harness={"path": "missing"})
    diagnosis = opened.doctor()
    assert (diagnosis.failures, diagnosis.exit_status) == (["seed"], 2) and 0 < diagnosis.smallest_gain < 1


def test_check_and_controls(promoted):
    assert promoted.check("seed", against="promoted").status == "failed"
    (voting,) = promoted.controls()
    assert (voting.kind, voting.candidate, voting.score, voting.finding) == ("voting", "c001", 1, "better")
    assert promoted.heldout_report().controls == [voting]


def test_traces_patches_and_queries(promoted, tmp_path):
    episode = promoted.describe("best").results[0].episode
    text = promoted.trace("best", episode)[0]["input"]
    assert text in json.dumps(promoted.trace_atif("best", episode)["steps"])
    assert promoted.difference("seed", "best", episode=episode).traces.episode == episode
    with pytest.raises(MetaharnessError, match="playback"):
        promoted.trace_playback("best", episode)

    patch = promoted.export_patch("promoted", tmp_path / "better.patch")
    assert b"+import json" in patch.data and (tmp_path / "better.patch").read_bytes() == patch.data
    review = promoted.review("promoted")
    assert review.id == "c001" and "c000" in review.proof and review.additions["seed"]["imports"] == ["json"]

    assert promoted.query("SELECT id, id FROM candidates ORDER BY 1").rows == [["c000", "c000"], ["c001", "c001"]]
    assert "hardest" in Project.saved_queries()
    assert promoted.write_query(saved="hardest", output=tmp_path / "rows.json") == 10
    assert len(json.loads((tmp_path / "rows.json").read_text())) == 10


def test_run_import_and_workspace(promoted, tmp_path):
    events = []
    run = promoted.run("best", name="trial", on_event=events.append)
    assert (run.id, run.stopped_by, run.folder.name) == ("c001", None, "trial")
    assert "answer" in [event["kind"] for event in events]

    chat = tmp_path / "chat.jsonl"
    chat.write_text(
        json.dumps({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})
    )
    first = promoted.import_traces(chat)
    assert (first.name, first.transcripts, first.is_new) == ("chat", 1, True)
    assert not promoted.import_traces(str(chat)).is_new
    assert (promoted.workspace(tmp_path / "desk") / "archive/imported/chat").is_dir()


def test_retire_and_roll_back(project):
    opened = Project(project.root, progress=False)
    opened.submit(project.write("better/harness.py", PERFECT).parent)
    opened.heldout()
    outcome = opened.promote(rollback=True)
    assert (outcome.replaced, outcome.promoted) == ("c001", None)
    project.write_rows("tickets.csv", tickets(160))
    retirement = opened.retire()
    assert retirement.retired == 40 and retirement.unused == retirement.heldout > 0


def test_view_serves_until_it_is_interrupted(promoted):
    pages = []

    def visit(address):
        try:
            with build_opener(ProxyHandler({})).open(address, timeout=60) as page:
                pages.append(page.read().decode())
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            promoted.view(port=0, on_ready=lambda address: threading.Thread(target=visit, args=[address]).start())
    finally:
        signal.signal(signal.SIGINT, former)
    assert "c001" in pages[0]


@pytest.mark.unit
def test_init(tmp_path):
    support.Project(tmp_path).write_rows("tickets.csv", tickets(40))
    made = Project.init(tmp_path / "new", data=tmp_path / "tickets.csv", baselines="zero_shot", skill=True)
    assert (made.kind, made.input, made.target, sum(made.sizes.values())) == ("classification", "text", "label", 40)
    assert len(made.skill_files) == 2 and all(path.exists() for path in made.skill_files)
    assert Project(made.project_file.parent).list_candidates() == []
    assert Project.init(tmp_path / "skill", skill=True).project_file is None


@pytest.mark.unit
def test_the_demo_searches_in_its_project_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(Project, "search", lambda self: self.folder)  # The real search needs the local model.
    assert Project.demo(tmp_path / "demo") == tmp_path / "demo"
    (tmp_path / "demo/harness/harness.py").write_text(PERFECT)
    Project.demo(tmp_path / "demo")
    assert (tmp_path / "demo/harness/harness.py").read_text() == PERFECT


@pytest.mark.unit
@pytest.mark.parametrize(
    ("call", "fact"),
    [
        (lambda project: project.run("seed", calls=-1), "^calls: "),
        (lambda project: project.run("seed", time="soon"), "^time: "),
        (lambda project: project.replay(1), "int"),
        (lambda project: project.check(), "--against"),
        (lambda project: project.check(against="main", output=3), "int"),
        (lambda project: project.import_traces(), "transcripts"),
        (lambda project: project.compare(), "metaharness search"),
        (lambda project: project.query("SELECT 1", saved="hardest"), "`saved`"),
        (lambda project: project.reevaluate("c001", all=True), "--all"),
        (lambda project: project.verify(), "metaharness search"),
    ],
)
def test_a_bad_call_is_refused_and_creates_nothing(project, call, fact):
    with pytest.raises(MetaharnessError, match=fact) as raised:
        call(Project(project.root))
    assert raised.value.exit_status == 2 and not project.state.exists()


@pytest.mark.unit
def test_a_faulty_project_file_is_reported_at_once_unless_lazy(project):
    project.configure(budget={"candidats": 1})
    lazy = Project(project.root, lazy=True)
    for call in (lambda: Project(project.root), lazy.doctor):
        with pytest.raises(MetaharnessError, match="candidats"):
            call()


@pytest.mark.unit
def test_the_manual_has_each_method_with_its_parameters_and_each_result_with_its_fields():
    page = PAGES["python.md"]
    for name, method in inspect.getmembers(Project, inspect.isroutine):
        if not name.startswith("_"):
            documented = re.search(rf"\| `(?:Project\.)?{name}\((.*?)\)`", page)
            assert documented, name
            parameters = [parameter for parameter in inspect.signature(method).parameters if parameter != "self"]
            assert re.findall(r"(?:^|, )\*?(\w+)", documented[1]) == parameters
    for name in metaharness.__all__:
        result = getattr(metaharness, name)
        if result.__module__ == "metaharness.project.results":
            row = re.search(rf"^\| `{name}` \|.*", page, re.M)[0]
            assert [field.name for field in dataclasses.fields(result) if f"`{field.name}`" not in row] == []
