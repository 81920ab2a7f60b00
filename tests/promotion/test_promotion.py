"""Promotion through the command line: guards, margins, the selection split, `promote` and `doctor`."""

import json
import re

import pytest
from support.outcomes import has_caveat_with, has_line_with, heldout_report, latest_verdict, promoted_name
from support.project import ECHO, PERFECT, harness, proposing, tickets

HALF = harness("word = episode.input.split()[-1]", "return word if word in ('red', 'green') else 'red'")


def last_word(asked):
    return asked.prompt.split()[-1]


@pytest.mark.slow
def test_lower_scores_can_be_better(project):
    project.write(
        "task.py",
        "def episodes():\n    return [{'input': n} for n in range(100)]\ngrade = lambda episode, answer: answer",
    )
    project.write("harness/harness.py", harness("return 8 + episode.input % 2"))
    project.sections["task"] = {"kind": "python", "score_range": [0, 10], "direction": "min"}
    project.configure().submit("low", harness("return 2 if episode.input % 20 else 1 / 0"))
    project.submit("high", harness("return 10"))
    project.run("heldout")
    assert promoted_name(project) == "low" and has_caveat_with(project, "Lower")
    assert project.rows("SELECT candidate, delta < 0, basis FROM promotions") == [("c001", True, "betting")]
    assert project.rows("SELECT DISTINCT score FROM episodes WHERE status = 'error'", "--unseal") == [(10,)]

    unbounded = project.write(
        "metaharness.toml", (project.root / "metaharness.toml").read_text().replace("10]", "inf]")
    )
    assert "`failure_score`" in project.run("heldout", status=2).stderr
    unbounded.write_text(unbounded.read_text().replace("inf]", "inf]\nfailure_score = 12"))
    project.submit("lower", harness("return 1 - episode.input % 2"))
    assert "approximate" in project.run("heldout").stdout and has_caveat_with(project, "intervals", "approximate")
    assert project.rows("SELECT verdict, basis FROM promotions") == [("promoted", "approximate")]


def test_a_margin_chosen_afterwards_pays_for_a_look_of_its_own(project, serve):
    project.write("harness/harness.py", ECHO.replace("episode.input", "'Think hard. ' * 20 + episode.input"))
    project.configure(model=serve(last_word).settings()).submit("terse", ECHO)
    for _ in range(2):
        project.run("heldout", "terse")
        assert latest_verdict(project) == ("inconclusive", "too_few_episodes")
    said = project.configure(promotion={"margin": 0.2}).run("heldout", "terse").stdout
    assert has_line_with(said, "Promoted", "terse", "0.2", "tokens")
    assert latest_verdict(project) == ("promoted", "cheaper") and has_caveat_with(project, "look 2", "retire")
    found = project.rows("SELECT look, alpha, reuse, verdict, claim FROM promotions")
    assert found == [
        (1, 0.025, False, "inconclusive", None),
        (2, pytest.approx(0.05 / 6 / 2), True, "promoted", "no worse"),
    ]


@pytest.mark.slow
def test_more_episodes_settle_an_inconclusive_verdict(project):
    project.configure(task={"sizes": {"train": 20, "search": 20, "heldout": 12}}).submit("half", HALF)
    said = project.run("heldout").stdout
    (finalist,) = heldout_report(project).looks[0].finalists
    assert finalist.cause == "too_few_episodes" and has_line_with(said, finalist.needed, "episodes")
    project.configure(task={"sizes": {"train": 20, "search": 20, "heldout": 40}})
    assert "metaharness heldout c001" in project.run("controls", "half", status=2).stderr
    project.run("heldout")
    assert promoted_name(project) == "half"
    assert project.json("verify")["checked"]["verdicts recomputed"] == 2
    project.write("harness/harness.py", PERFECT)
    assert "metaharness heldout seed" in project.run("search", "--candidates", 0, "--no-heldout").stdout


def test_a_candidate_that_breaks_a_guard_crowds_out_no_other(project):
    project.configure(promotion={"guards": {"error_rate": "1%"}}).submit("half", HALF)
    project.submit("brittle", harness("word = episode.input.split()[-1]", "assert word != 'amber'", "return word"))
    done = project.run("heldout")
    assert has_line_with(done.stderr, "brittle", "error_rate", "metaharness heldout c002")
    assert promoted_name(project) == "half"


@pytest.mark.slow
def test_the_selection_split_picks_the_finalists_and_stays_sealed(project, bubblewrap):
    rows = {"search": tickets(20), "selection": tickets(40)[20:], "heldout": tickets(80)[40:]}
    for split, some in rows.items():
        project.write_rows(f"{split}.csv", [row | {"text": f"{split}-word {row['text']}"} for row in some])
    lucky = harness("return episode.input.split()[-1] if episode.input.startswith('se' + 'arch') else 'red'")
    script = f"""
        texts = [path.read_text() for path in pathlib.Path().rglob("*") if path.is_file()]
        assert not any("selection" in text for text in texts)
        propose(*[("lucky", {lucky!r}), ("half", {HALF!r}), ("late", {HALF + "#"!r})][len(seen) - 1])
    """
    task = {"data": None, "sizes": None} | {split: f"{split}.csv" for split in rows}
    project.configure(task=task, proposer=proposing(script), search={"finalists": 1}, sandbox=bubblewrap)
    said = project.run("search", "--candidates", 2).stdout
    assert project.json("show", "best")["name"] == "lucky" and promoted_name(project) == "half"
    assert has_line_with(said, "search", "selection", "held-out"), "the table has a column for each split"
    assert project.rows("SELECT candidate, score FROM selection_totals") == [
        ("c000", 0.25),
        ("c001", 0.25),
        ("c002", 0.5),
    ]
    assert project.rows("SELECT DISTINCT split FROM events") == [("search",)]
    project.run("search", "--candidates", 3, "--no-heldout")
    assert project.rows("SELECT DISTINCT failure FROM iterations") == [("",)]

    project.run("heldout", "lucky")
    project.run("report", "-o", "report.json")
    (finalist,) = json.loads((project.root / "report.json").read_text())["looks"][0]["finalists"]
    assert [finalist[key] for key in ("search_score", "selection_score", "score", "drop")] == [1, 0.25, 0.25, 0.75]
    assert project.value("SELECT count(*) FROM events WHERE split = 'selection' AND kind = 'input'", "--unseal") == 60
    project.configure(task={"selection": None, "heldout": "selection.csv"})
    assert "heldout split" in project.run("heldout", status=2).stderr  # those rows have chosen finalists


@pytest.mark.slow
def test_the_reserve_covers_the_selection_split_too(project):
    proposer = proposing(f"propose('try', {PERFECT!r} + '#' * len(seen))")
    project.configure(task={"sizes": {"search": 10, "selection": 30, "heldout": 40}}, proposer=proposer)
    project.run("search", "--episodes", 330)
    assert promoted_name(project)
    assert 200 < project.value("SELECT count(*) FROM episodes", "--unseal") <= 330


@pytest.mark.slow
def test_ask_waits_and_promote_can_roll_back(project):
    project.configure(promotion={"promote": "ask"}).submit("half", HALF)
    assert "metaharness heldout c001" in project.run("promote", "half", "--override", "please", status=2).stderr
    assert has_line_with(project.run("heldout").stdout, "c001", "metaharness promote")
    assert heldout_report(project).waiting == "c001"
    assert promoted_name(project) is None
    refusal = project.run("export", "promoted", "out", status=2).stderr
    assert "half" in refusal and "metaharness promote" in refusal
    project.run("promote")
    assert promoted_name(project) == "half" and has_line_with(project.run("report").stdout, "Promoted", "half")

    project.configure(promotion={"promote": "auto"}).submit("perfect", PERFECT)
    project.submit("same", HALF + "#")
    project.run("heldout", "perfect", "same")
    assert promoted_name(project) == "perfect" and "inconclusive" in project.run("promote", "same", status=2).stderr
    for expected in ("half", None):
        project.run("promote", "--rollback")
        project.run("heldout")
        assert promoted_name(project) == expected
    assert "roll back" in project.run("promote", "--rollback", status=2).stderr
    project.run("promote", "perfect")
    assert promoted_name(project) == "perfect"
    assert [how for (how,) in project.rows("SELECT how FROM activations")] == [
        "approval",
        "rollback",
        "rollback",
        "approval",
    ]


def test_doctor_spends_and_stores_nothing(project, serve):
    model = serve(last_word)
    project.write("harness/harness.py", ECHO)
    project.configure(model=model.settings(), budget={"usd": 1})
    found = json.loads(project.run("doctor", "--format", "json", status=2).stdout)
    assert found["failures"] == ["model"] and "price" in found["checks"]["model"]
    (marked,) = [line for line in project.run("doctor", status=2).stdout.splitlines() if "PROBLEM" in line]
    assert has_line_with(marked, "model", "price")
    found = project.configure(model={"price": {"input": 100, "output": 100}}).json("doctor")
    assert 0.3 < found["smallest_gain"] < 0.4
    assert re.search(r"\b3\d\d\b.*\b0\.1\b", found["checks"]["detectable gain"]), "the episodes for a gain of 0.1"
    assert not model.asked and not project.state.exists()
    project.run("search", "--candidates", 0)
    assert re.search(r"\busd\b.*\d+ more candidates", project.json("doctor")["checks"]["budget"])


def test_best_names_the_same_candidate_when_heldout_starts_a_new_study(project):
    project.configure(promotion={"promote": "ask"}).submit("good", PERFECT)
    project.run("heldout")
    project.configure(sandbox={"timeout": 30}).run("heldout", "best")
    assert project.rows("SELECT candidate FROM promotions") == [("c001",)]
