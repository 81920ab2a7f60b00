"""The table baselines, with a scripted model that has a limited context."""

import ast
import importlib.util
import json
import pickle
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.project import COLOURS

from metaharness.core.files.trees import read_tree, write_tree
from metaharness.guest.context import Context, Episode, Fields
from metaharness.proposers.tuner.knobs import find_knobs, set_knobs

pytestmark = pytest.mark.unit

BASELINES = ["zero_shot", "fixed_shots", "all_examples", "bm25", "draft_verify", "playbook"]
FOLDER = Path(__file__).parents[2] / "baselines"
TICKETS = [(f"ticket {n} is {COLOURS[n % 4]}", COLOURS[n % 4]) for n in range(40)]


class Scripted(Context):
    """A harness's context with a scripted model, which takes prompts of up to `room` characters."""

    def __init__(self, train, script, *, labels=None, room=10**6):
        labels = sorted({target for _, target in train}) if labels is None else labels
        super().__init__([{"input": shown, "target": target} for shown, target in train], labels)
        self.script, self.room, self.asked, self.logs = script, room, [], []

    def model(self, messages, *, system, max_tokens):
        turns = [messages] if isinstance(messages, str) else [message["content"] for message in messages]
        asked = SimpleNamespace(system=system, turns=turns, text="\n".join([system, *turns]), max_tokens=max_tokens)
        if len(asked.text) > self.room:
            raise self.ModelError("the prompt is too long")
        self.asked.append(asked)
        text = self.script(asked)
        return Fields(text=text or "", stop_reason="length" if text is None else "stop")

    def log(self, **fields):
        self.logs.append(fields)


@pytest.fixture
def build(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def build(name, ctx):
        folder = FOLDER / name
        for path in sorted(folder.glob("*.py"), key=lambda path: path.stem == "harness"):
            spec = importlib.util.spec_from_file_location(path.stem, path)
            monkeypatch.setitem(sys.modules, path.stem, importlib.util.module_from_spec(spec))
            spec.loader.exec_module(sys.modules[path.stem])
        harness = sys.modules["harness"].Harness(ctx)
        for example in ctx.train[:12] if hasattr(harness, "learn") else ():
            teach(harness, example.input, example.target)
        return harness

    return build


def run(harness, shown):
    return harness.run(Episode(shown, 0, False))


def teach(harness, shown, target):
    answer = run(harness, shown)
    harness.learn(Episode(shown, 0, False), answer, Fields(score=float(answer == target), target=target))


def last_word(asked):
    return asked.turns[-1].split()[-1]


def test_copies_of_a_module_are_the_same():
    """A harness is one folder, and may not link out of it."""
    copies = defaultdict(set)
    for path in (path for name in BASELINES for path in (FOLDER / name).glob("*.py") if path.stem != "harness"):
        copies[path.name].add(path.read_bytes())
    assert {name: len(texts) for name, texts in copies.items()} == {
        "asking.py": 1,
        "reading.py": 1,
        "retrieval.py": 1,
        "spreading.py": 1,
    }


@pytest.mark.parametrize("name", BASELINES)
def test_it_needs_only_python_3_9(name):
    own = {path.stem: ast.parse(path.read_text(), feature_version=(3, 9)) for path in (FOLDER / name).glob("*.py")}
    nodes = [node for tree in own.values() for node in ast.walk(tree)]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module.partition(".")[0] for module in imported} <= sys.stdlib_module_names | own.keys()


@pytest.mark.parametrize("name", BASELINES)
def test_every_value_of_every_knob_works(build, name, tmp_path):
    tree = read_tree(FOLDER / name)
    knobs = find_knobs(tree)
    for step in range(max(len(knob.choices) for knob in knobs)):
        write_tree(set_knobs(tree, knobs, [step % len(knob.choices) for knob in knobs]), tmp_path / str(step))
        assert run(build(tmp_path / str(step), Scripted(TICKETS, last_word)), "this one is blue") == "blue"


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("labels", [COLOURS, []], ids=["classification", "qa"])
def test_with_no_train_split(build, name, labels):
    assert run(build(name, Scripted([], last_word, labels=labels)), "this one is blue") == "blue"


@pytest.mark.parametrize("name", BASELINES)
def test_questions_that_are_not_text(build, name):
    train = [({"add": [n, 1]}, [n + 1, f"{n + 1}.0"]) for n in range(9)] + [(7, 7), ([], {"none": True})]
    ctx = Scripted(train, lambda asked: "Twenty and one.\n**Answer:** 21\nThat is all.", labels=[])
    assert run(build(name, ctx), {"add": [20, 1]}) == "21"
    assert ctx.asked[-1].text.endswith(json.dumps({"add": [20, 1]}))
    assert ('{"add": [3, 1]}\nAnswer: 4\n' in ctx.asked[-1].text) or name not in ("fixed_shots", "all_examples")


@pytest.mark.parametrize("name", BASELINES)
def test_more_labels_examples_and_input_than_fit(build, name):
    train = [(f"a long note on item{n} " + "and so on " * 8, f"topic item{n}") for n in range(400)]
    ctx = Scripted(train, lambda asked: "topic item399" if "topic item399" in asked.system else "no idea", room=2000)
    assert run(build(name, ctx), "filler " * 600 + "about item399") == "topic item399"


@pytest.mark.parametrize("name", BASELINES)
def test_a_model_that_refuses_everything_is_an_error(build, name):
    with pytest.raises(Context.ModelError):
        run(build(name, Scripted(TICKETS, last_word, room=0)), "this one is blue")


def test_fixed_shots_cover_rare_labels(build):
    ctx = Scripted([(f"usual {n}", "common") for n in range(300)] + [("odd one", "rare")], last_word)
    run(build("fixed_shots", ctx), "text")
    assert "odd one" in ctx.asked[0].text and ctx.asked[0].text.count("usual") == 31


@pytest.mark.parametrize("room", [3000, 10**6])
def test_all_examples_fill_the_context_with_one_prefix(build, room):
    ctx = Scripted([(f"{text} {n}", label) for n in range(10) for text, label in TICKETS], last_word, room=room)
    harness = build("all_examples", ctx)
    assert [run(harness, text) for text in ("it is red", "another, and it is amber")] == ["red", "amber"]
    _, first, second = ctx.asked  # finding the limit takes one paid call
    assert (first.system, first.turns[:-1]) == (second.system, second.turns[:-1])
    assert first.text.count("ticket") == 400 or 0.8 * room < len(first.text) <= room


def test_bm25_shows_the_closest_example_last(build):
    train = [*TICKETS, ("a nephrotic syndrome", "kidney"), ("銀行の口座を開きたい", "bank")]
    harness = build("bm25", Scripted(train, lambda asked: asked.turns[-2]))
    assert [run(harness, text) for text in ("ticket on nephritis", "口座", "ticket 7")] == ["kidney", "bank", "amber"]


@pytest.mark.parametrize(("verdict", "answer"), [("green", "green"), ("I agree.", "red")])
def test_a_draft_is_checked_against_both_kinds_of_example(build, verdict, answer):
    ctx = Scripted(TICKETS, lambda asked: verdict if "draft" in asked.turns[-1] else "red")
    assert run(build("draft_verify", ctx), "it is green") == answer
    assert ctx.asked[1].turns[1::2] == ["red"] * 3 + ["green"] * 3


def test_the_playbook_is_curated_and_counted(build):
    edits = iter(["ADD: Fire is red.\n- ADD: 3 leaves are red.", "**UPDATE [2]:** Leaves are green.\nDROP 9", "DROP 1"])

    def script(asked):
        if "playbook" in asked.system:
            return next(edits, "I cannot say.")
        return "Sky means blue." if "mistakes." in asked.system else "amber" if len(asked.turns) == 1 else "red"

    ctx = Scripted([], script, labels=COLOURS)
    harness = build("playbook", ctx)
    teach(harness, "fire", "red")
    teach(harness, "more fire", "red")
    teach(harness, "leaves", "green")
    assert list(map(str, harness.lessons)) == [
        "[1] (helpful 1, harmful 1) Fire is red.",
        "[2] (helpful 0, harmful 0) Leaves are green.",
    ]
    teach(harness, "sea", "blue")
    teach(harness, "sky", "blue")
    harness.lessons = pickle.loads(pickle.dumps(harness.lessons))
    assert [(lesson.number, lesson.text) for lesson in harness.lessons] == [
        (2, "Leaves are green."),
        (3, "Sky means blue."),
    ]
    assert ctx.asked[-3].turns[0].endswith("Leaves are green.\n\nleaves") and ctx.asked[-3].turns[1] == "green"
