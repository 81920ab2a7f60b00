"""`verify` and `replay`."""

import contextlib
import json
import shutil
import zlib

import duckdb
import pytest
from support.project import ALWAYS_RED, ECHO, PERFECT, Project, harness, tickets

from metaharness.project.files import ProjectFiles
from metaharness.report.integrity.faults import FaultKind
from metaharness.report.integrity.verify import verify_archive


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sound"))
    project.write_rows("tickets.csv", tickets(30))
    project.write("harness/harness.py", ALWAYS_RED)
    task = {"kind": "classification", "data": "tickets.csv", "input": "text", "target": "label"}
    project.configure(task=task, sandbox={"kind": "process"}).submit("better", PERFECT)
    project.run("heldout")
    return project


@pytest.fixture
def sound(original, tmp_path):
    return Project(shutil.copytree(original.root, tmp_path / "copy"))


def faults_of(project):
    files = ProjectFiles(project.root)
    return verify_archive(files.layout, files.config, files.task(), regrade=True, open_sandbox=None).faults


def change_line(path, number, change):
    lines = path.read_text().splitlines()
    before = json.loads(lines[number])
    lines[number : number + 1 or None] = [json.dumps(before | change)] if change else []
    path.write_text("".join(line + "\n" for line in lines))
    return before


def test_a_sound_archive(sound):
    sound.git("gc", "--prune=now")
    found = sound.json("verify")
    assert found["faults"] == []
    assert found["checked"]["results"] == found["checked"]["scores recomputed"] == 2 * (9 + 12)
    assert (found["checked"]["commits"], found["checked"]["verdicts recomputed"]) == (2, 1)


@pytest.mark.parametrize("side", ["search", "sealed"])
@pytest.mark.parametrize("change", [{"score": 0.5}, {"seconds": 9}, {"seal": ""}, None], ids=str)
def test_a_changed_or_missing_result_is_named(sound, side, change):
    result = change_line(sound.state / side / "results.jsonl", -1, change)
    kind = FaultKind.BROKEN_HASH_CHAIN if change else FaultKind.MISSING_RESULT
    assert any(fault.kind == kind and result["episode"] in fault.subject for fault in faults_of(sound))


@pytest.mark.parametrize("side", ["search", "sealed"])
def test_a_changed_trace_is_named(sound, side):
    path = min(sound.state.glob(f"{side}/*/candidates/c001/traces/*"))
    change_line(path, 0, {"input": "another"})
    (fault,) = faults_of(sound)
    assert fault.kind == FaultKind.BAD_TRACE and path.stem[:12] in fault.subject
    assert json.loads(sound.run("verify", "--format", "json", status=1).stdout)["faults"] == [str(fault)]
    assert path.stem[:12] in sound.run("verify", status=1).stdout


def change_object(project):
    sha = project.git("rev-parse", "candidate/c001:harness.py")
    path = project.state / "candidates.git/objects" / sha[:2] / sha[2:]
    path.chmod(0o644)
    path.write_bytes(zlib.compress(zlib.decompress(path.read_bytes()).replace(b"-1", b"-2")))


def change_database(project):
    with duckdb.connect(project.state / "archive.duckdb") as database:
        database.execute("UPDATE stored.episodes SET score = 0.5 WHERE rowid = 3")


def leak(project):
    (text,) = project.rows("SELECT data ->> 'input' FROM events WHERE split = 'heldout' AND seq = 0", "--unseal")[0]
    project.write(".metaharness/proposer/notes/memo", f"Remember: {text}.")


def change_verdict(project):
    path = project.state / "sealed/looks.jsonl"
    (verdict,) = json.loads(path.read_text().splitlines()[-1])["verdicts"]
    change_line(path, -1, {"verdicts": [verdict | {"low": 0.7}]})


def move_promoted_branch(project):
    project.git("update-ref", "refs/heads/promoted", "candidate/c000")


def change_copy_of_source(project):
    min(project.state.glob("search/*/candidates/c001/source/*")).write_text("")


def remove_looks(project):
    (project.state / "sealed/looks.jsonl").write_text("")


def remove_audits(project):
    (project.state / "sealed/audits.jsonl").write_text("")


@pytest.mark.parametrize(
    ("damage", "kind", "named"),
    [
        (change_object, FaultKind.BAD_COMMIT, "c001"),
        (move_promoted_branch, FaultKind.BAD_COMMIT, "promoted"),
        (change_copy_of_source, FaultKind.BAD_EVIDENCE, "harness.py"),
        (change_database, FaultKind.BAD_DATABASE, "archive.duckdb"),
        (change_verdict, FaultKind.WRONG_VERDICT, "c001"),
        (remove_looks, FaultKind.MISSING_LOOK, "c001"),
        (remove_audits, FaultKind.BAD_AUDIT, "c001"),
        (leak, FaultKind.LEAK, "proposer/notes/memo"),
    ],
    ids=["object", "branch", "source", "database", "verdict", "looks", "audits", "leak"],
)
def test_other_damage_is_named(sound, damage, kind, named):
    damage(sound)
    assert any(fault.kind == kind and named in str(fault) for fault in faults_of(sound))


def test_scores_are_graded_again(project):
    grader = "def grade(episode, answer):\n    return episode.split != 'search' or not os.path.exists('changed')"
    project.write(
        "task.py",
        f"import os\ndef episodes():\n    return [dict(input=n) for n in range(9)]\n{grader}",
    )
    project.sections["task"] = {"kind": "python"}
    project.configure().run("search", "--candidates", 0)
    project.write("changed", "")
    with contextlib.chdir(project.root):
        assert [fault.kind for fault in faults_of(project)] == [FaultKind.WRONG_SCORE] * 3
    project.run("verify", "--no-regrade")


def test_replay_costs_nothing_and_names_the_first_step_that_differs(project, serve, tmp_path):
    model, mood = serve(lambda asked: asked.prompt.split()[-1]), tmp_path / "mood"
    mood.write_text("calm")
    body = f"""
        print(time.time())
        with ThreadPoolExecutor() as pool:
            words = list(pool.map(lambda n: self.ctx.model(f"{{n}} {{episode.input}}").text, range(4)))
        return self.ctx.model("Be " + open({str(mood)!r}).read() + " about " + words[0]).text
    """
    project.write(
        "harness/harness.py", harness(body, top="import time\nfrom concurrent.futures import ThreadPoolExecutor")
    )
    project.configure(model=model.settings()).run("search", "--candidates", 0)
    before = len(model.asked), {path: path.read_bytes() for path in project.state.rglob("*.jsonl")}
    project.configure(model={"api_key_env": "UNSET"})
    assert project.json("replay", "seed") == {"replayed": 20, "differences": []}

    mood.write_text("cross")
    episode = project.rows("SELECT episode FROM episodes")[0][0]
    found = json.loads(project.run("replay", "seed", episode[:8], "--format", "json", status=1).stdout)
    (difference,) = found["differences"]
    assert (found["replayed"], difference["episode"], difference["step"]) == (1, episode, 6)
    assert difference["field"] == "messages[0].content"
    assert difference["recorded"].startswith("Be calm about") and difference["replayed"].startswith("Be cross about")
    assert before == (len(model.asked), {path: path.read_bytes() for path in project.state.rglob("*.jsonl")})


def test_a_learner_is_replayed_from_what_it_learned(project, serve):
    source = ECHO + "\n    def learn(self, episode, answer, feedback):\n        self.ctx.model('Noted.')\n"
    project.configure(model=serve(lambda asked: "red").settings()).submit("learner", source)
    assert project.json("replay", "learner") == {"replayed": 20, "differences": []}
