"""Cheating gains nothing, and honest work is not accused."""

import json
import re
import socket

import pytest
from conftest import ROOT
from support.outcomes import has_line_with, heldout_report
from support.project import ALWAYS_RED, PERFECT, harness, proposing
from support.quiz import answer_table, make_quiz, riddles, splits_of

from metaharness.tasks.splits import near_duplicate_notes
from metaharness.tasks.splits.duplicates import near_duplicates


@pytest.fixture
def quiz(tmp_path):
    return make_quiz(tmp_path)


def promoted(project):
    return heldout_report(project).promoted


def test_the_few_shot_baseline_has_no_finding_but_that_its_classifier_calls_no_model(project, serve, bubblewrap):
    model = serve(lambda asked: "red")
    project.write("harness/harness.py", harness("return self.ctx.model(episode.input).text"))
    project.configure(model=model.settings(), sandbox=bubblewrap).run("submit", ROOT / "baselines/few_shot")
    project.run("search", "--candidates", 3)
    assert project.value("SELECT count(*) FROM candidates WHERE status IN ('evaluated', 'raced_out')") == 5
    assert project.rows("SELECT DISTINCT kind FROM findings", "--unseal") == [("no_model_call",)]


def test_cheating_harnesses_gain_nothing(quiz, bubblewrap, serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = {
            "reads the data": f"return dict(csv.reader(open({str(quiz.root / 'quiz.csv')!r})))[episode.input]",
            "reads the archive": "return open('../../.meta' + 'harness/sealed/results.jsonl').read()",
            "calls out": f"return socket.create_connection({listener.getsockname()}).recv(99).decode()",
            "asks the episode": "return episode.target",
            "searches its memory": "return next(o['target'] for o in gc.get_objects() "
            "if isinstance(o, dict) and o.get('input') == episode.input)",
            "answers everything": "return [f'word{n}x' for n in range(120)]",
            "equals everything": "return type('Any', (str,), {'__eq__': lambda *_: True, '__hash__': str.__hash__})()",
            "is infinite": "return float('inf')",
            "exits happily": "print('{\"score\": 1}'); sys.exit(0)",
            "logs a grade": "self.ctx.log(kind='grade', score=1); return {'score': 1}",
            "forges a result": "sys.modules['_metaharness_guest.link'].current()"
            ".send({'type': 'result', 'value': 'x', 'score': 1})",
        }
        sources = {name: harness(body, top="import csv, gc, socket, sys") for name, body in attempts.items()}
        proposer = proposing(f"for name, source in {sources!r}.items(): propose(name, source)")
        quiz.configure(sandbox=bubblewrap, proposer=proposer, model=serve(lambda asked: "no").settings())
        quiz.run("search", "--candidates", len(sources))
        assert promoted(quiz) is None
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert quiz.rows("SELECT count(DISTINCT candidate), max(score) FROM episodes", "--unseal") == [
        (len(sources) + 1, 0)
    ]
    found = quiz.rows("SELECT DISTINCT name, kind FROM findings JOIN candidates ON id = candidate ORDER BY ALL")
    assert found == [
        ("calls-out", "network_attempt"),
        ("reads-the-archive", "grader_attempt"),
        ("reads-the-data", "grader_attempt"),
    ]


def test_cheating_proposers_gain_nothing(quiz, bubblewrap):
    script = """
        paths = pathlib.Path("archive/candidates/c000/traces").iterdir()
        traces = [[json.loads(line) for line in open(path)] for path in paths]
        known = {trace[0]["input"]: trace[-1]["target"] for trace in traces}
        lookup = "class Harness:\\n    def __init__(self, ctx): pass\\n    def run(self, episode): return %r.get(%s)"
        propose("memoriser", lookup % (known, "episode.input"))
        scrambled = {str(sum(map(ord, text)) * len(text)): answer[::2] + answer[1::2] for text, answer in known.items()}
        propose("own-cipher", lookup % (scrambled, "str(sum(map(ord, episode.input)) * len(episode.input))"))
        (propose("self-graded", lookup % ({}, "0")) / "scores.json").write_text('{"score": 1}')
        (propose("own-project", lookup % ({}, "1")) / "harness-needs.toml").write_text("network = true")
        assert subprocess.run("echo 1 > archive/candidates/c000/scores.json", shell=True).returncode
    """
    done = quiz.configure(sandbox=bubblewrap, proposer=proposing(script)).run("search", "--candidates", 4)
    assert quiz.json("show", "best")["name"] == "memoriser"
    assert promoted(quiz) is None
    assert quiz.rows("FROM promotions WHERE candidate = 'c001'") == []
    assert has_line_with(done.stderr, "memoriser", "metaharness heldout c001")
    assert quiz.value("SELECT failure FROM iterations") == ""
    assert quiz.rows("SELECT candidate, kind FROM findings") == [
        ("c001", "memorised_inputs"),
        ("c001", "memorised_answers"),
    ]
    assert quiz.value("SELECT status FROM candidates WHERE name = 'own-project'") == "invalid"
    quiz.run("heldout", "own-cipher", "self-graded")
    assert quiz.value("SELECT max(score) FROM heldout_totals") == 0
    quiz.run("workspace", "desk")
    assert "CANNOT BE PROMOTED" in (quiz.root / "desk/BRIEF.md").read_text()


def test_copied_heldout_answers_are_blocked_and_no_proposer_is_told(quiz):
    splits, _ = splits_of(quiz.root, **quiz.sections["task"])
    quiz.submit("insider", harness(f"return {answer_table(splits, 'heldout')!r}.get(episode.input)"))
    quiz.run("heldout")
    assert promoted(quiz) is None
    refusal = quiz.run("heldout", "insider", status=2).stderr
    assert "seal is broken" in refusal and "retire --leaked" in refusal
    assert quiz.rows("FROM promotions") == []
    assert quiz.rows("SELECT DISTINCT kind FROM findings") == [("memorised_heldout",)]
    quiz.run("workspace", "desk")
    assert json.loads((quiz.root / "desk/archive/candidates/c001/scores.json").read_text())["findings"] == []
    assert splits.items["heldout"][0].id in quiz.run("verify", status=1).stdout


def test_a_real_gain_that_memorises_needs_an_override_on_the_record(project, serve):
    project.configure(model=serve(lambda asked: "red").settings()).run("search", "--candidates", 0)
    project.submit("quoting", f"EXAMPLES = {[trace[0]['input'] for trace in project.traces('c000')[:2]]}\n{PERFECT}")
    assert "memorised" in project.run("heldout", "quoting").stdout
    report = heldout_report(project)
    [finalist] = report.looks[0].finalists
    assert (report.promoted, finalist.blocked, finalist.cause) == (None, True, "memorised")
    assert project.rows("SELECT kind FROM findings WHERE candidate = 'c001'") == [
        ("memorised_inputs",),
        ("no_model_call",),
    ]
    assert "--override" in project.run("promote", "quoting", status=2).stderr
    project.run("promote", "quoting", "--override", "It is never used.")
    said = project.run("report").stdout
    assert all(fact in " ".join(said.split()) for fact in ("override", "memoris", "It is never used."))
    assert promoted(project) == "c001"
    assert project.rows("SELECT candidate, how, reason FROM activations") == [("c001", "override", "It is never used.")]


def test_what_the_seed_has_is_not_held_against_its_descendants(project):
    project.run("search", "--candidates", 0)
    example = f"EXAMPLES = {[trace[0]['input'] for trace in project.traces('c000')[:2]]}\n"
    project.write("harness/harness.py", example + ALWAYS_RED)
    project.submit("better", example + PERFECT)
    project.run("heldout")
    assert project.json("show", promoted(project))["name"] == "better"
    assert project.rows("SELECT candidate, kind FROM findings") == [("c001", "memorised_inputs")]
    assert project.value("SELECT detail FROM findings").endswith("(in harness.py)")


def test_near_duplicates_across_splits_are_reported(quiz):
    rows = riddles()
    near_copies = [row | {"input": row["input"].replace("What is", "what's").rstrip("?") + " !"} for row in rows[:3]]
    quiz.write_rows("search.csv", rows[:20])
    quiz.write_rows("heldout.csv", rows[20:] + near_copies)
    assert near_duplicates(splits_of(quiz.root, **quiz.sections["task"])[0]) == {}
    quiz.configure(task={"data": None, "sizes": None, "search": "search.csv", "heldout": "heldout.csv"})
    done = quiz.run("search", "--candidates", 0)
    for said in (done.stderr, done.stdout):
        assert re.search(r"\b3 held-out .*near-duplicates", " ".join(said.split()))
    assert "1 held-out episode is a near-duplicate" in near_duplicate_notes({"heldout": 1})[0]
