"""The no-model baselines of a look, and what the verdict says about them and about the winner's use of the model."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from support.outcomes import has_line_with
from support.project import PERFECT, tickets
from support.reports import with_a_winner

from metaharness.archive.result_writer import save_result
from metaharness.archive.store import Archive
from metaharness.core.config.file import load_config
from metaharness.core.records import Cost, Verdict
from metaharness.core.records.promotion import NoModelBaseline, NoModelComparison
from metaharness.evaluation.data import TaskData
from metaharness.promotion.no_model import _can_be_learned, _score_classifiers
from metaharness.report.renderers.documents import render_report
from metaharness.report.renderers.terminal import print_report
from metaharness.tasks import load_task

PROVEN = "few-shot is better than the seed on held-out episodes, and is promoted."
REPLY = (Cost(input_tokens=9, output_tokens=1), {"kind": "model", "request": {"messages": []}, "reply": {"text": "x"}})
CACHED_REPLY = (REPLY[0], REPLY[1] | {"reused": True})
EMPTY_REPLY = (Cost(input_tokens=9), {"kind": "model", "request": {"messages": []}, "reply": {"text": ""}})
EMBEDDING = (Cost(input_tokens=9), {"kind": "embedding"})


@pytest.mark.unit
@pytest.mark.parametrize(
    ("call", "split", "count", "expected"),
    [
        (REPLY, "search", 0, "few-shot never calls the model."),
        (REPLY, "heldout", 1, "few-shot calls the model on only 1 of 8 episodes."),
        (REPLY, "search", 2, ""),
        (CACHED_REPLY, "search", 4, ""),
        (EMPTY_REPLY, "search", 4, ""),
        (EMBEDDING, "search", 4, "few-shot never calls the model. It asks only for embeddings."),
        (REPLY, "train", 4, "few-shot never calls the model to answer, only while it is built or trained."),
    ],
)
def test_the_verdict_says_how_little_the_winner_calls_the_model(tmp_path, call, split, count, expected):
    won = with_a_winner(tmp_path)
    cost, event = call
    runs = won.archive.results(won.archive.candidates["c001"], "search" if split == "train" else split)
    for run in list(runs.values())[:count]:
        save_result(won.archive, run.model_copy(update={"cost": cost, "split": split}), [{"kind": "input"}, event])
    assert won.report().verdict == f"{PROVEN} {expected}".strip()

    won.archive.record(won.archive.study.model_copy(update={"model": None}))
    assert won.report().verdict == PROVEN


@pytest.mark.unit
def test_the_verdict_names_the_closest_baseline_that_is_not_beaten(tmp_path, capsys):
    won = with_a_winner(tmp_path)
    assert "no_model" not in won.report().to_json()

    def baseline(name, verdict, delta):
        test = {"low": delta - 0.2, "high": delta + 0.2, "p": 0.5, "n": 4, "alpha": 0.025, "basis": "mcnemar"}
        verdicts = [Verdict(candidate="c001", verdict=verdict, delta=delta, **test)]
        return NoModelBaseline(name=name, score=1 - delta, verdicts=verdicts)

    for verdict, delta, ending in [
        ("promoted", 0.25, "few-shot never calls the model."),
        ("inconclusive", 0.125, "is not shown to be worse than few-shot."),
        ("inconclusive", 0, "does at least as well as few-shot."),
        ("rejected", -0.25, "The linear classifier baseline, which uses no model, does better than few-shot."),
    ]:
        baselines = [baseline("majority label", "promoted", 0.75), baseline("linear classifier", verdict, delta)]
        won.archive.no_model.append(NoModelComparison(look=1, key="", baselines=baselines, notes=["<b>: sampled"]))
        report = won.report()
        assert report.verdict.startswith(PROVEN) and report.verdict.endswith(ending) and report.promoted == "c001"

    print_report(report, brief=True)
    for text in (capsys.readouterr().out, render_report(report, ".md"), render_report(report, ".html")):
        words = " ".join(text.replace("\\", "").split())
        assert "never calls the model" in words and ending in words and "+0.550" in words and ": sampled" in words
    assert "<b>: sampled" not in text


def load_data(project):
    config = load_config(project.root / "metaharness.toml")
    task = load_task(config.task, project.root, lambda event: None, config.harness)
    return TaskData.load(task, config, Archive(project.state))


@pytest.mark.unit
def test_each_dataset_is_fitted_on_its_own_train_split_alone(project):
    """In `lying`, only the train split calls red green. Whatever learned from the other splits would score more."""
    rows = tickets(120)
    project.write_rows("train.csv", [row | {"label": row["label"].replace("red", "green")} for row in rows[:20]])
    project.write_rows("search.csv", rows[20:80])
    project.write_rows("heldout.csv", rows[80:])
    project.write_rows("plain.csv", [row | {"text": f"plain {row['text']}"} for row in rows])
    lying = {"name": "lying", "train": "train.csv", "search": "search.csv", "heldout": "heldout.csv"}
    project.configure(task={"data": None, "sizes": None, "datasets": [lying, {"name": "plain", "data": "plain.csv"}]})
    data = load_data(project)
    scores, notes = asyncio.run(_score_classifiers(SimpleNamespace(data=data, runtime=SimpleNamespace(sandbox=None))))

    def mean(name, dataset):
        items = data.datasets[dataset].splits.items["heldout"]
        return sum(scores[name][item.id] for item in items) / len(items)

    assert (mean("linear classifier", "lying"), mean("linear classifier", "plain")) == (0.75, 1)
    assert mean("majority label", "lying") == 0.25 and not notes


@pytest.mark.unit
def test_there_are_no_baselines_where_they_mean_nothing(project):
    assert _can_be_learned(load_data(project))

    project.write_rows("search.csv", tickets()[:40])
    project.write_rows("heldout.csv", tickets()[40:])
    project.configure(task={"data": None, "sizes": None, "search": "search.csv", "heldout": "heldout.csv"})
    assert not _can_be_learned(load_data(project))

    project.write_rows("free.csv", [{"text": f"ticket {n}", "label": f"reply {n}"} for n in range(80)])
    project.configure(task={"data": "free.csv", "search": None, "heldout": None})
    assert not _can_be_learned(load_data(project))

    for number in range(80):
        project.write(f"files/{number}.txt", f"page {number}")
    project.write_rows("files.csv", [row | {"text": f"files/{n}.txt"} for n, row in enumerate(tickets())])
    project.configure(task={"data": "files.csv", "attachments": ["text"]})
    assert not _can_be_learned(load_data(project))


@pytest.mark.slow
def test_a_look_records_its_baselines_only_for_the_user(project):
    project.submit("perfect", PERFECT)
    assert has_line_with(project.run("heldout").stdout, "linear classifier", "1.000", "not shown to differ")
    journal = project.state / "sealed/no_model.jsonl"
    recorded = json.loads(journal.read_text())

    journal.unlink()  # as if the command was killed just after its look
    project.run("heldout")
    assert json.loads(journal.read_text())["baselines"] == recorded["baselines"]

    report = project.report()
    majority = report["no_model"]["baselines"][0]
    assert [majority[key] for key in ("score", "delta", "n", "finding")] == [0.25, 0.75, 40, "better"]
    assert len(report["looks"]) == 1 and report["verdict"].endswith("at least as well as perfect.")
    project.run("export", "promoted", "out")
    evidence = json.loads((project.root / "out/metaharness-bundle/evidence.json").read_text())
    assert evidence["no_model"] == report["no_model"]

    project.run("workspace", "desk")
    shown = [path for folder in ("desk", ".metaharness/search") for path in (project.root / folder).rglob("*")]
    assert shown and not any(b"linear classifier" in path.read_bytes() for path in shown if path.is_file())
