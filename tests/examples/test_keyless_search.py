"""The tuner on the default seed: where its search ends, and what the seed's classifier does."""

import asyncio
import csv
import importlib
import json
import random
import re
import sys
from statistics import fmean
from unittest.mock import patch

import pytest
from conftest import ROOT

from metaharness.core.files.trees import read_tree, write_tree
from metaharness.guest.context import Context, Episode, Fields
from metaharness.proposers.base import Workspace
from metaharness.proposers.tuner.knobs import find_knobs, find_suggestions
from metaharness.proposers.tuner.search import Tuner

pytestmark = pytest.mark.unit

SEED = ROOT / "baselines/few_shot"
BASELINES = ["zero_shot", "fixed_shots", "all_examples", "bm25", "draft_verify", "playbook"]


class Scripted(Context):
    """A context whose model gives one reply, or else repeats the answer of the last example that it is shown."""

    def __init__(self, rows, reply=None, **settings):
        labels = settings.pop("labels", None)
        labels = sorted({target for _, target in rows}) if labels is None else labels
        super().__init__([{"input": shown, "target": target} for shown, target in rows], labels, **settings)
        self.reply, self.prompts = reply, []

    def model(self, messages, *, system, max_tokens):
        turns = [f"{turn['role']}: {turn['content']}" for turn in messages]
        self.prompts.append("\n".join([system, *turns]))
        shown = re.findall(r"^(?:Label|Answer|assistant): (.+)", self.prompts[-1], re.MULTILINE)
        return Fields(text=self.reply or ["I cannot say.", *shown][-1], stop_reason="stop")

    def log(self, **fields):
        pass


def build(folder, ctx, **knobs):
    """Build a harness. Seeds have modules of the same names, so none stays imported."""
    with patch.dict(sys.modules), patch.multiple(sys, path=[str(folder), *sys.path], dont_write_bytecode=True):
        module = importlib.import_module("harness")
    vars(module).update(knobs)
    harness = module.Harness(ctx)
    return lambda shown: harness.run(Episode(shown, 0, False))


def accuracy(answer, rows):
    return fmean(answer(shown) == target for shown, target in rows)


def search(archive, train, episodes, candidates):
    """Run the tuner from the default seed, and return each candidate's scores.json, with the built harness."""
    tree, hypothesis, results = read_tree(SEED), "", []
    for number in range(candidates + 1):
        folder = archive / f"candidates/c{number:03}"
        write_tree(tree, folder / "source")
        ctx = Scripted(train)
        answer = build(folder / "source", ctx)
        scores = {"id": folder.name, "status": "evaluated", "hypothesis": hypothesis}
        scores |= {"score": accuracy(answer, episodes), "tokens": len("".join(ctx.prompts))}
        (folder / "scores.json").write_text(json.dumps(scores))
        results.append(scores | {"answer": answer})
        (proposal,) = asyncio.run(Tuner(0).propose(Workspace(number, "", archive, {}, 1, 1))).proposals
        tree, hypothesis = proposal.tree, proposal.hypothesis
    return results


def test_with_a_weak_model_the_search_ends_above_nearest_neighbour_and_every_baseline(tmp_path):
    with (ROOT / "tasks/diagnosis/diagnosis.csv").open(encoding="utf-8") as file:
        rows = [(row["title"], row["chapter"]) for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)
    train, episodes, heldout = rows[:600], rows[600:650], rows[650:850]

    results = search(tmp_path, train, episodes, candidates=8)
    winner = max(results, key=lambda result: (result["score"], -result["tokens"]))
    score = accuracy(winner["answer"], heldout)
    nearest_neighbour = build(SEED, Scripted(train), SHOTS=1, CHOICE="similar")  # The model copies the one example.
    assert score > accuracy(nearest_neighbour, heldout) > 0.5
    for name in BASELINES:
        assert score > accuracy(build(ROOT / "baselines" / name, Scripted(train)), heldout), name
    assert [result["hypothesis"] for result in results if not result["tokens"]] == ['ASK = "never"']


def test_the_seed_suggests_only_knobs_and_choices_that_it_has():
    tree = read_tree(SEED)
    written = re.findall(r'^    (\{".*\}),$', tree["harness.py"].data.decode(), re.MULTILINE)
    sizes = [len(suggestion) for suggestion in find_suggestions(tree, find_knobs(tree))]
    assert sizes == [entry.count(":") for entry in written] != []


@pytest.mark.parametrize(("reply", "expected"), [("billing", "billing"), ("Who knows?", "delivery")])
def test_the_model_is_asked_only_if_the_classifier_is_unsure_and_must_name_a_label(reply, expected):
    ctx = Scripted([("my parcel is late", "delivery"), ("charged twice", "billing")] * 5, reply)
    answer = build(SEED, ctx, ASK="if_unsure")
    assert (answer("my parcel is late again"), ctx.prompts) == ("delivery", [])
    assert (answer("something else"), len(ctx.prompts)) == (expected, 1)


@pytest.mark.parametrize(
    ("rows", "settings", "shown", "expected"),
    [
        ([("这本书很好看", "good"), ("房间太差了", "bad")], {}, "服务太差", "bad"),
        ([("nephritis", "kidney"), ("carditis", "heart")], {}, "cardiac arrest", "heart"),
        ([({"a": 1, "b": 0}, "left"), ({"a": 0, "b": 1}, "right")], {}, {"a": 0, "b": 1}, "right"),
        ([("slow", ["late"]), ("fine", [])], {"labels": ["late"], "answer_type": "set"}, "so slow", ["late"]),
        ([("Capital of Peru?", ["Lima"]), ("Who?", "Me")], {"labels": []}, "Peru's capital", "Lima"),
        ([("", "only")], {}, "", "only"),
        ([], {"reply": "asked"}, "no train split", "asked"),
    ],
)
def test_the_classifier_takes_any_table(rows, settings, shown, expected):
    assert build(SEED, Scripted(rows, **settings), ASK="never")(shown) == expected


@pytest.mark.parametrize(
    ("settings", "reply", "expected"),
    [
        ({"labels": []}, "Nine eggs at 2 each.\nAnswer: 18", "18"),
        ({"labels": ["late", "rude"]}, "It is not about being rude or late.\nAnswer: late", "late"),
        ({"labels": ["late", "rude"], "answer_type": "set"}, 'Nobody was rude.\nAnswer: ["late"]', ["late"]),
    ],
)
def test_the_answer_is_read_from_the_end_of_the_reasoning(settings, reply, expected):
    ctx = Scripted([], reply, **settings)
    assert build(SEED, ctx, THINK=True)("x") == expected
    assert "Think it through" in ctx.prompts[0]


def test_no_more_long_examples_are_shown_than_fit():
    ctx = Scripted([("word " * 2000, "long")] * 40)
    build(SEED, ctx, SHOTS=32)("x")
    assert ctx.prompts[0].count("Label: long") == 5
