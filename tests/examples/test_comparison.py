"""evals/comparison.py from end to end. The model and the proposer are scripted, so no figure here means anything."""

import json
import re

import pytest
from scipy.stats import binomtest
from support.project import PERFECT, proposing, tickets
from support.tasks import mentions

from evals import comparison, scores
from metaharness.core.records import Scale

# Its first proposal is right only if it can read traces.
PROPOSER = f"""
    traced = any(pathlib.Path("archive").glob("candidates/*/traces/*"))
    propose("first", {PERFECT!r} if traced else {PERFECT.replace("[-1]", "[0]")!r})
    propose("second", {PERFECT.replace("episode.input.split()[-1]", "'red'")!r})
"""


def copy_an_example(asked):
    return next((text for role, text in reversed(asked.turns) if role == "assistant"), "red")


@pytest.fixture
def compared(project, serve):
    project.write_rows("../outside.csv", tickets(24))
    project.server = serve(copy_an_example, strict=False)
    return project.configure(
        task={"data": "../outside.csv", "sizes": {"train": 8, "search": 4, "heldout": 8}},
        model=project.server.settings(price={"input": 1, "output": 1}),
        proposer=proposing(PROPOSER),
        budget={"candidates": 2, "usd": 5},
    )


def compare(project, *flags, status=0):
    assert comparison.main([str(project.root), str(project.root / "out"), *flags]) == status


def results(project, capsys):
    printed, out, server = capsys.readouterr().out, project.root / "out", project.server
    assert printed.endswith((out / "comparison.md").read_text()) and not project.state.exists()
    assert f"Spent: {server.input_tokens + server.output_tokens:,} tokens" in printed
    return printed, json.loads((out / "comparison.json").read_text())


def heldout_scores(found):
    """Return each search's held-out score, or None if it has not been tested."""
    return [search.get("heldout") for search in found["searches"]]


@pytest.mark.slow
def test_a_short_comparison(compared, capsys):
    compare(compared, "--baselines", "zero_shot", "bm25", "--evidence", "scores", "--seeds", "1")
    printed, found = results(compared, capsys)
    assert "$10.00" in printed.partition("|")[0] and found["incumbent"] == "bm25"
    assert [row["heldout"] for row in found["baselines"]] == [0.25, 1]
    (search,) = found["searches"]
    assert [search[key] for key in ("median", "search", "heldout", "gain")] == [0.125, 0.25, 0.25, -0.75]


@pytest.mark.slow
def test_every_baseline_and_every_kind_of_evidence(compared, capsys):
    compare(compared, "--seeds", "1")
    _, found = results(compared, capsys)
    baselines = {row["name"]: row for row in found["baselines"]}
    assert list(baselines) == comparison.BASELINES and not any(row["failed"] for row in baselines.values())
    assert [name for name, row in baselines.items() if row["setup_tokens"]] == ["all_examples", "playbook"]
    assert {row["evidence"]: row["heldout"] for row in found["searches"]} == {
        "traces": 1,
        "summaries": 0.25,
        "scores": 0.25,
    }


@pytest.mark.slow
def test_it_resumes_with_a_larger_budget_and_more_seeds(compared, capsys):
    flags = ["--baselines", "zero_shot", "bm25", "--evidence", "traces", "--seeds"]
    compare(compared.configure(budget={"episodes": 6}), *flags, "1", status=2)
    assert re.search("budget.*bm25", capsys.readouterr().err)
    compare(compared.configure(budget={"episodes": 12, "candidates": 0}), *flags, "1")
    assert heldout_scores(results(compared, capsys)[1]) == [None]
    compare(compared.configure(budget={"episodes": None, "candidates": 2}), *flags, "2")
    printed, found = results(compared, capsys)
    calls = len(compared.server.asked)
    assert "traces, mean of 2" in printed
    assert [score is None for score in heldout_scores(found)] == [False, False]
    compare(compared, *flags, "2")
    assert capsys.readouterr().out == printed and len(compared.server.asked) == calls


def test_a_plan_or_a_mistake_spends_nothing(compared, capsys):
    compare(compared, "--plan")
    assert mentions(capsys.readouterr().out, "$50.00 (10 x $5.00)", "18 proposals (9 x 2)")
    compare(compared, "--baselines", "bm25", "bm26", status=2)
    assert "bm26" in capsys.readouterr().err
    compare(compared.configure(proposer={"kind": "tuner", "command": None}), status=2)
    assert "tuner" in capsys.readouterr().err
    assert not compared.server.asked and not (compared.root / "out").exists()


@pytest.mark.unit
@pytest.mark.parametrize("right", [0, 17, 120])
def test_intervals_are_wilsons(right):
    expected = binomtest(right, 120).proportion_ci(method="wilson")
    scale = Scale(low=0, high=1, direction="max", failure=0)
    assert scores.wilson(right / 120, 120, scale) == pytest.approx(list(expected), abs=1e-9)


@pytest.mark.unit
def test_trials_and_uneven_datasets_do_not_narrow_an_interval():
    assert scores.effective_size([("a", str(n)) for n in range(10)] * 3) == pytest.approx(10)
    assert scores.effective_size([("a" if n < 10 else "b", str(n)) for n in range(100)]) == pytest.approx(36)
