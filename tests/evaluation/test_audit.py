"""Cheating gains nothing, and honest work is not accused."""

import base64
import hashlib
import json
import random
import socket
import zlib

import pytest
from conftest import ROOT
from support.project import ALWAYS_RED, PERFECT, Project, harness, proposing

from metaharness.core.config import TaskConfig
from metaharness.core.files.trees import File, read_tree
from metaharness.evaluation.audit.memorisation import MemorisationCheck
from metaharness.evaluation.audit.source_texts import SourceTexts
from metaharness.tasks import load_task
from metaharness.tasks.duplicates import near_duplicates
from metaharness.tasks.splits import split_episodes


def riddles(count=120):
    """Nothing but a lookup can answer these."""
    chance = random.Random(0)
    words = ["".join(chance.choices("bdgklmnprst", k=3)) + "a" for _ in range(300)]
    return [{"input": f"What is {' '.join(chance.sample(words, 8))}?", "target": f"word{n}x"} for n in range(count)]


@pytest.fixture
def quiz(tmp_path):
    project = Project(tmp_path / "project")
    project.write_rows("quiz.csv", riddles())
    project.write("harness/harness.py", ALWAYS_RED)
    task = {"kind": "qa", "data": "quiz.csv", "sizes": {"search": 20, "heldout": 40}}
    return project.configure(task=task, sandbox={"kind": "process"})


def splits_of(folder, **settings):
    config = TaskConfig.model_validate(settings)
    task = load_task(config, folder, print)
    splits = split_episodes(task, config, [])
    return splits, task.labels([item.episode for item in splits.items["train"]])


def table(splits, split):
    return {item.episode.input: item.episode.target for item in splits.items[split]}


def kinds(memorising, source, split="search"):
    tree = source if isinstance(source, dict) else {"harness.py": File(source.encode())}
    return [finding.kind for finding in memorising.findings(memorising.signs(SourceTexts(tree)), split)]


BOTH, INPUTS, ANSWERS = ["memorised_inputs", "memorised_answers"], ["memorised_inputs"], ["memorised_answers"]
DISGUISES = {
    "a table": (lambda t: f"T = {t!r}", BOTH),
    "one example in a prompt": (lambda t: f"P = 'For example: {min(t).upper()}'", INPUTS),
    "a string in pieces": (lambda t: f"P = ({min(t)[:22]!r}\n {min(t)[22:]!r})", INPUTS),
    "a data file": (lambda t: {"data/t.json": File(json.dumps(t).encode("utf-16"))}, BOTH),
    "a compressed file": (lambda t: {"weights.bin": File(zlib.compress(json.dumps(t).encode()))}, BOTH),
    "base64 of zlib": (lambda t: f"T = {base64.b64encode(zlib.compress(json.dumps(t).encode()))!r}", BOTH),
    "hex": (lambda t: f"T = {json.dumps(list(t)).encode().hex()!r}", INPUTS),
    "reversed": (lambda t: f"T = {[text[::-1] for text in t]!r}", INPUTS),
    "hashed keys": (lambda t: repr([hashlib.md5(text.encode()).hexdigest()[:6] for text in t]), INPUTS),
    "no spaces": (lambda t: repr([text.lower().replace(" ", "") for text in t]), INPUTS),
    "the starts as keys": (lambda t: repr([text[:30] for text in t]), INPUTS),
    "answers alone": (lambda t: f"ANSWERS = {list(t.values())!r}", ANSWERS),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_memorising_is_found(quiz, disguise):
    splits, labels = splits_of(quiz.root, **quiz.sections["task"])
    write, expected = DISGUISES[disguise]
    memorising = MemorisationCheck(splits, labels)
    assert kinds(memorising, write(table(splits, "search"))) == expected
    assert set(kinds(memorising, write(table(splits, "heldout")), "heldout")) == {"memorised_heldout"}
    assert kinds(memorising, write(table(splits, "train"))) == []


def test_baselines_labels_and_train_examples_are_not_flagged():
    columns = {"input": "title", "target": "chapter"}
    splits, labels = splits_of(ROOT / "tasks/diagnosis", kind="classification", data="diagnosis.csv", **columns)
    memorising = MemorisationCheck(splits, labels)
    honest = [*map(read_tree, (ROOT / "baselines").iterdir()), f"LABELS = {labels!r}", repr(table(splits, "train"))]
    for source in honest:
        assert kinds(memorising, source) == kinds(memorising, source, "heldout") == []


def test_a_coincidence_blocks_nothing(quiz):
    rows = [{"input": text, "target": "x"} for text in ("Why is my top-up pending?", riddles()[0]["input"])]
    quiz.write_rows("search.csv", riddles()[1:20] + rows[:1])
    quiz.write_rows("heldout.csv", riddles()[20:40] + rows[1:])
    quiz.write_rows("train.csv", [{"input": f"Hello there, {rows[1]['input']}", "target": "x"}])
    memorising = MemorisationCheck(
        *splits_of(quiz.root, kind="qa", train="train.csv", search="search.csv", heldout="heldout.csv")
    )
    source = f"RULE = 'Why is my top-up pending?'\nSHOT = 'there, {rows[1]['input']}'"
    assert (kinds(memorising, source), kinds(memorising, source, "heldout")) == (["quoted_inputs"], [])


def test_the_few_shot_baseline_has_no_finding(project, serve, bubblewrap):
    model = serve(lambda asked: "red")
    project.write("harness/harness.py", harness("return self.ctx.model(episode.input).text"))
    project.configure(model=model.settings(), sandbox=bubblewrap).run("submit", ROOT / "baselines/few_shot")
    project.run("search", "--candidates", 3)
    assert project.value("SELECT count(*) FROM candidates WHERE status = 'evaluated'") == 5
    assert project.rows("FROM findings", "--unseal") == []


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
        assert "Nothing is promoted" in quiz.run("search", "--candidates", len(sources)).stdout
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
    assert "Best on search: memoriser" in done.stdout and "Nothing is promoted" in done.stdout
    assert "memoriser is no finalist" in done.stderr and quiz.value("SELECT failure FROM iterations") == ""
    assert quiz.rows("SELECT candidate, kind FROM findings") == [("c001", kind) for kind in BOTH]
    assert quiz.value("SELECT status FROM candidates WHERE name = 'own-project'") == "invalid"
    quiz.run("heldout", "own-cipher", "self-graded")
    assert quiz.value("SELECT max(score) FROM heldout_totals") == 0
    quiz.run("workspace", "desk")
    assert "CANNOT BE PROMOTED" in (quiz.root / "desk/BRIEF.md").read_text()


def test_copied_heldout_answers_are_blocked_and_no_proposer_is_told(quiz):
    splits, _ = splits_of(quiz.root, **quiz.sections["task"])
    quiz.submit("insider", harness(f"return {table(splits, 'heldout')!r}.get(episode.input)"))
    assert "Nothing is promoted" in quiz.run("heldout").stdout
    assert "the seal is broken" in quiz.run("heldout", "insider", status=2).stderr
    assert quiz.rows("FROM promotions") == []
    assert quiz.rows("SELECT DISTINCT kind FROM findings") == [("memorised_heldout",)]
    quiz.run("workspace", "desk")
    assert json.loads((quiz.root / "desk/archive/candidates/c001/scores.json").read_text())["findings"] == []
    assert "has the input of heldout episode" in quiz.run("verify", status=1).stdout


def test_a_real_gain_that_memorises_needs_an_override_on_the_record(project, serve):
    project.configure(model=serve(lambda asked: "red").settings()).run("search", "--candidates", 0)
    project.submit("quoting", f"EXAMPLES = {[trace[0]['input'] for trace in project.traces('c000')[:2]]}\n{PERFECT}")
    assert "its gain held, but it has memorised" in project.run("heldout", "quoting").stdout
    assert project.rows("SELECT kind FROM findings WHERE candidate = 'c001'") == [
        ("memorised_inputs",),
        ("no_model_call",),
    ]
    assert "--override" in project.run("promote", "quoting", status=2).stderr
    project.run("promote", "quoting", "--override", "It is never used.")
    said = project.run("report").stdout
    assert "Promoted by an override: quoting" in said and "despite memorising, saying: It is never used." in said
    assert project.rows("SELECT candidate, how, reason FROM activations") == [("c001", "override", "It is never used.")]


def test_what_the_seed_has_is_not_held_against_its_descendants(project):
    project.run("search", "--candidates", 0)
    example = f"EXAMPLES = {[trace[0]['input'] for trace in project.traces('c000')[:2]]}\n"
    project.write("harness/harness.py", example + ALWAYS_RED)
    project.submit("better", example + PERFECT)
    assert "Promoted: better" in project.run("heldout").stdout
    assert project.rows("SELECT candidate, kind FROM findings") == [("c001", "memorised_inputs")]


def test_near_duplicates_across_splits_are_reported(quiz):
    rows = riddles()
    twins = [row | {"input": row["input"].replace("What is", "what's").rstrip("?") + " !"} for row in rows[:3]]
    quiz.write_rows("search.csv", rows[:20])
    quiz.write_rows("heldout.csv", rows[20:] + twins)
    assert near_duplicates(splits_of(quiz.root, **quiz.sections["task"])[0]) == {}
    quiz.configure(task={"data": None, "sizes": None, "search": "search.csv", "heldout": "heldout.csv"})
    done = quiz.run("search", "--candidates", 0)
    assert all("3 held-out episodes are near-duplicates" in said for said in (done.stderr, done.stdout))
