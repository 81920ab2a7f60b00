"""Learning online, on one dataset and on several, and transfer to datasets that are held back."""

import json
import random
import re
from types import SimpleNamespace

import pytest
from support.project import eventually, harness, proposing
from support.tasks import (
    load,
    mentions,
    refusal,
)

import metaharness
from metaharness.archive.totals import run_weights
from metaharness.core.config.file import load_config
from metaharness.core.records import Scale
from metaharness.promotion.statistics import compare
from metaharness.tasks.splits import split_episodes

LEARNER = """
class Harness:
    def __init__(self, ctx):
        self.ctx, self.memory, self.lessons = ctx, {}, 0

    def run(self, episode):
        self.ctx.log(lessons=self.lessons, labels=self.ctx.labels, train=len(self.ctx.train))
        return self.memory.get(episode.input.split()[-1], "unsure")

    def learn(self, episode, answer, feedback):
        self.ctx.model(f"note {episode.input}")
        self.memory[episode.input.split()[-1]] = feedback.target
        self.lessons += 1
"""
SEEN = "SELECT DISTINCT data->>'$.fields.lessons' FROM events WHERE kind = 'log' AND split <> 'train'"


@pytest.mark.slow
def test_learning_is_traced_costed_frozen_and_not_paid_again_after_a_kill(project, serve):
    def script(asked):
        server.delay = 60 if len(server.asked) == 8 and not resumed else 0
        return "noted"

    server, resumed = serve(script), False
    project.write("harness/harness.py", LEARNER)
    project.configure(model=server.settings(price={"input": 1, "output": 1}))
    with project.start("search", "--candidates", 0) as search:
        assert eventually(lambda: len(server.asked) == 8 and server.running)
        search.kill()
    resumed, server.delay = True, 0
    project.submit("other", harness("return 'red'"))
    project.run("heldout", "other")
    assert len(server.asked) == len({asked.prompt for asked in server.asked}) == 20
    assert project.rows("SELECT role, calls FROM spend") == [("train", 21)]  # with the one that was in flight
    assert project.rows("SELECT split, count(*) FROM events WHERE kind = 'model' GROUP BY 1") == [("train", 20)]
    assert project.json("show", "seed")["setup"]["input_tokens"] == server.input_tokens
    assert project.rows(SEEN, "--unseal") == [("20",)]


def rows(name, count, labels):
    """The same cues have other labels in each dataset."""
    return [{"text": f"{name} item {n} cue{n % 2}", "label": labels[n % 2]} for n in range(count)]


@pytest.fixture
def several(project):
    project.write_rows("small.csv", rows("small", 14, ["red", "blue"]))
    project.write_rows(
        "large.csv", [{"text": r["text"], "kind": r["label"]} for r in rows("large", 42, ["up", "down"])]
    )
    project.write_rows("far.csv", rows("faraway", 14, ["hot", "cold"]))
    datasets = [
        {"name": "small", "data": "small.csv"},
        {"name": "large", "data": "large.csv", "target": "kind", "sizes": {"search": 12, "heldout": 24}},
        {"name": "distant", "data": "far.csv", "transfer": True},
    ]
    return configured(project, datasets)


def configured(project, datasets):
    return project.configure(task={"datasets": datasets, "data": None, "sizes": {"search": 4, "heldout": 6}})


@pytest.mark.slow
def test_a_search_on_several_datasets(several, serve, tmp_path):
    server = serve(lambda asked: "noted")
    several.configure(model=server.settings(), proposer=proposing(f"propose('learner', {LEARNER!r})"))
    printed = several.run("search", "--candidates", 1).stdout
    seed, learner = several.json("list")
    assert (seed["score"], seed["datasets"]) == (0.25, {"large": 0, "small": 0.5})  # 0.125 of the episodes
    assert (learner["score"], learner["datasets"]) == (1, {"large": 1, "small": 1})
    assert several.rows("SELECT verdict, delta, basis FROM promotions") == [
        ("promoted", pytest.approx(0.75), "betting")
    ]
    assert several.json("diff", "seed", "learner")["behaviour"]["score"]["delta"] == pytest.approx(0.75)
    logs = {json.dumps(event["fields"]) for trace in several.traces("c001") for event in trace if "fields" in event}
    assert sorted(map(json.loads, logs), key=str) == [
        {"lessons": 4, "labels": ["blue", "red"], "train": 4},
        {"lessons": 6, "labels": ["down", "up"], "train": 6},
    ]
    assert several.rows("SELECT setting, score, seed_score FROM controls") == [("distant", 1, 0)]
    assert mentions(printed, "large", "small", "distant")
    several.run("heldout")
    assert len(server.asked) == 4 + 6 + 4

    several.run("workspace", tmp_path / "workspace")
    shown = "".join(path.read_text() for path in (tmp_path / "workspace").rglob("*") if path.is_file())
    assert re.search(r"large\W+down\W+up", shown)
    assert [word for word in ("faraway", "distant", "cold") if word in shown] == []
    assert several.rows("SELECT DISTINCT dataset FROM all_episodes ORDER BY 1", "--unseal") == [("large",), ("small",)]
    several.run("verify")
    assert several.json("replay", "learner") == {"replayed": 16, "differences": []}

    several.run("export", "promoted", tmp_path / "out")
    assert "| large | small | mean |" in (tmp_path / "out/metaharness-bundle/report.md").read_text()
    with pytest.raises(metaharness.MetaharnessError, match="small, large"):
        metaharness.load(tmp_path / "out")
    with metaharness.load(tmp_path / "out", dataset="large") as loaded:
        assert loaded.run("a cue1") == "down"


@pytest.mark.slow
def test_the_budget_keeps_transfer_back(several, serve):
    script = f"propose('learner', {LEARNER!r} + f'# {{len(seen)}}')"
    several.configure(
        model=serve(lambda asked: "noted").settings(), proposer=proposing(script), search={"finalists": 1}
    )
    done = several.run("search", "--episodes", 160)
    assert re.search("--episodes|episodes budget", done.stderr), "the search must have been stopped by that limit"
    assert several.rows("SELECT setting, score FROM controls") == [("distant", 1)]


@pytest.mark.slow
def test_a_race_goes_by_the_mean_of_the_datasets(project):
    project.write_rows("small.csv", rows("small", 24, ["red", "red"]))
    project.write_rows("large.csv", rows("large", 84, ["up", "down"]))
    sized = {"small": 20, "large": 80}
    datasets = [{"name": n, "data": f"{n}.csv", "sizes": {"search": size, "heldout": 4}} for n, size in sized.items()]
    project.write("harness/harness.py", harness("return 'up' if 'cue0' in episode.input else 'down'"))
    on_small = harness("return 'red' if 'small' in episode.input else 'up'")  # wrong more often, and better
    script = f"propose('small', {on_small!r}); propose('none', {harness('return 0')!r})"
    configured(project, datasets).configure(proposer=proposing(script)).run("search", "--candidates", 2, "--no-heldout")
    assert {row["name"]: row["score"] for row in project.json("list")} == {"seed": 0.5, "small": 0.75, "none": None}


@pytest.mark.unit
def test_an_input_that_is_seen_in_one_dataset_is_held_out_in_no_other(project):
    project.write_rows("one.csv", rows("same", 16, ["red", "blue"]))
    project.write_rows("seen.csv", rows("same", 5, ["up", "down"]))
    project.write_rows("unseen.csv", rows("other", 4, ["up", "down"]))
    two = {"name": "two", "search": "seen.csv", "heldout": "unseen.csv"}
    task = load(configured(project, [{"name": "one", "data": "one.csv"}, two]))
    config = load_config(project.root / "metaharness.toml").task
    splits = split_episodes(task, config, [])
    inputs = {split: {item.episode.input for item in items} for split, items in splits.items.items()}
    assert len(inputs["heldout"]) > 4 and not inputs["heldout"] & (inputs["search"] | inputs["train"])
    again = split_episodes(task, config, splits.placements)
    assert (again.items, again.placements) == (splits.items, [])


@pytest.mark.unit
@pytest.mark.parametrize(
    ("datasets", "facts"),
    [
        ([{"name": "a"}], ["dataset a", "data ="]),
        ([{"name": "a", "data": "tickets.csv", "transfer": True}], ["`transfer`"]),
        ([{"name": name, "data": "tickets.csv"} for name in "aA"], ["`name`"]),
        ([{"name": "a", "file": "tickets.csv"}], ["`task.datasets.file`"]),
    ],
)
def test_bad_datasets(project, datasets, facts):
    assert mentions(refusal(configured(project, datasets)), *facts)


def test_a_gain_on_a_large_dataset_does_not_outweigh_an_equal_loss_on_a_small_one():
    chance, scale, names = random.Random(0), Scale(by_dataset=True), ["large"] * 180 + ["small"] * 20
    shares = run_weights([[SimpleNamespace(dataset=name)] for name in names], scale)
    rates = {"large": (0.7, 0.4), "small": (0.4, 0.7)}
    draws = [[[tuple(float(chance.random() < rate) for rate in rates[name])] for name in names] for _ in range(100)]
    assert sum(compare("", units, scale, 0.05, weights=shares).verdict == "promoted" for units in draws) <= 5
    assert compare("", draws[0], scale, 0.05).verdict == "promoted"
