"""Verdicts, guards, margins, the selection split, `promote` and `doctor`."""

import itertools
import json

import pytest
from support.project import ECHO, PERFECT, harness, proposing, tickets

from evals import calibration
from metaharness.core.records import Cost, Look, Result, Rule, Scale
from metaharness.promotion.decision import decide

HALF = harness("word = episode.input.split()[-1]", "return word if word in ('red', 'green') else 'red'")


def runs(scores, tokens=100, **more):
    place = {"study": "", "candidate": "", "tree": "", "dataset": "", "split": "heldout", "trial": 0, "status": "ok"}
    cost = Cost(input_tokens=tokens, usd=None)
    return [Result(**place | more, episode=str(n), group_id=str(n), score=s, cost=cost) for n, s in enumerate(scores)]


def verdict(ours, theirs, number=1, **rule):
    look = Look(number=number, study="", incumbent="old", finalists=["new"], episodes="", rule=Rule(**rule))
    return decide(look, {"new": ours, "old": theirs}, Scale(), {}).verdicts[0]


def last_word(asked):
    return asked.prompt.split()[-1]


@pytest.mark.parametrize(
    ("rule", "more", "said"),
    [
        ({"tokens": 150}, {}, "tokens is 200, over 150"),
        ({"tokens": "1.5x"}, {}, "tokens is 200, over 150"),
        ({"tokens": "2x", "seconds": 3}, {"seconds": 3}, None),
        ({"seconds": 2}, {"seconds": 3}, "seconds is 3, over 2"),
        ({"error_rate": 0.1}, {"status": "error"}, "error_rate is 1, over 0.1"),
        ({"usd": 1}, {}, "usd is not known"),
    ],
)
def test_guards(rule, more, said):
    found = verdict(runs([1] * 20, 200, **more), runs([0] * 20), guards=rule)
    assert (found.verdict, found.reason) == (("rejected", f"it breaks a guard: {said}") if said else ("promoted", ""))


@pytest.mark.parametrize(
    ("losses", "tokens", "margin", "expected"),
    [
        (0, 50, 0.05, "promoted"),
        (0, 50, None, "inconclusive"),
        (0, 95, 0.05, "inconclusive"),
        (5, 50, 0.05, "inconclusive"),
        (40, 50, 0.05, "rejected"),
    ],
)
def test_no_worse_and_cheaper(losses, tokens, margin, expected):
    found = verdict(runs([0] * losses + [1] * (200 - losses), tokens), runs([1] * 200), margin=margin)
    assert (found.verdict, found.claim) == (expected, "no worse" if expected == "promoted" else None)


def test_one_cheap_episode_does_not_make_a_candidate_cheaper():
    theirs = runs([1] * 200)
    theirs[0] = theirs[0].model_copy(update={"cost": Cost(input_tokens=10**6)})
    assert verdict(runs([1] * 200), theirs, margin=0.05).verdict == "inconclusive"


def test_too_many_unavailable_episodes_are_inconclusive():
    ours, theirs = runs([1] * 80 + [None] * 20), runs([0] * 100)
    assert verdict(ours, theirs).reason == "20 of 100 runs were unavailable, which is too many"
    assert verdict(ours, theirs, max_unavailable=0.2).verdict == "promoted"


@pytest.mark.parametrize("win", [1, 0.8])
def test_the_episodes_that_an_inconclusive_verdict_asks_for_do_settle_it(win):
    ours, theirs = [win] * 3 + [0] + [1] * 16, [0] * 3 + [1] + [1] * 16
    found = verdict(runs(ours), runs(theirs))
    assert found.verdict == "inconclusive" and f"about {found.needed:,} held-out episodes" in found.reason

    def with_episodes(count):
        more = (list(itertools.islice(itertools.cycle(scores), count)) for scores in (ours, theirs))
        return verdict(*map(runs, more), number=2).verdict

    assert (with_episodes(found.needed), with_episodes(found.needed // 3)) == ("promoted", "inconclusive")


def test_the_simulation_drives_the_decision():
    null, real = (
        [calibration.search(cases[0], run) for run in range(60)] for cases in (calibration.NULL, calibration.REAL)
    )
    assert sum(promoted for promoted, *_ in null) <= 4 and sum(right for _, right, *_ in real) >= 54
    assert sum(covered for _, _, covered, _ in null + real) >= 110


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
    assert "Promoted: low" in (said := project.run("heldout").stdout) and "Lower scores are better" in said
    assert project.rows("SELECT candidate, delta < 0, basis FROM promotions") == [("c001", True, "betting")]
    assert project.rows("SELECT DISTINCT score FROM episodes WHERE status = 'error'", "--unseal") == [(10,)]

    unbounded = project.write(
        "metaharness.toml", (project.root / "metaharness.toml").read_text().replace("10]", "inf]")
    )
    assert "`failure_score`" in project.run("heldout", status=2).stderr
    unbounded.write_text(unbounded.read_text().replace("inf]", "inf]\nfailure_score = 12"))
    project.submit("lower", harness("return 1 - episode.input % 2"))
    assert "the intervals are approximate" in project.run("heldout").stdout
    assert project.rows("SELECT verdict, basis FROM promotions") == [("promoted", "approximate")]


def test_a_margin_chosen_afterwards_pays_for_a_look_of_its_own(project, serve):
    project.write("harness/harness.py", ECHO.replace("episode.input", "'Think hard. ' * 20 + episode.input"))
    project.configure(model=serve(last_word).settings()).submit("terse", ECHO)
    for _ in range(2):
        assert "held-out episodes would settle" in project.run("heldout", "terse").stdout
    said = project.configure(promotion={"margin": 0.2}).run("heldout", "terse").stdout
    assert "Promoted as no worse within 0.2, and cheaper in tokens: terse" in said and "Look 2 (reuse)" in said
    found = project.rows("SELECT look, alpha, reuse, verdict, claim FROM promotions")
    assert found == [
        (1, 0.025, False, "inconclusive", None),
        (2, pytest.approx(0.05 / 6 / 2), True, "promoted", "no worse"),
    ]


@pytest.mark.slow
def test_more_episodes_settle_an_inconclusive_verdict(project):
    project.configure(task={"sizes": {"train": 20, "search": 20, "heldout": 12}}).submit("half", HALF)
    assert "would settle" in project.run("heldout").stdout
    project.configure(task={"sizes": {"train": 20, "search": 20, "heldout": 40}})
    assert "have changed since half was judged" in project.run("controls", "half", status=2).stderr
    assert (
        "Promoted: half" in project.run("heldout").stdout
        and project.json("verify")["checked"]["verdicts recomputed"] == 2
    )
    project.write("harness/harness.py", PERFECT)
    assert "has not met held-out" in project.run("search", "--candidates", 0, "--no-heldout").stdout


def test_a_candidate_that_breaks_a_guard_crowds_out_no_other(project):
    project.configure(promotion={"guards": {"error_rate": "1%"}}).submit("half", HALF)
    project.submit("brittle", harness("word = episode.input.split()[-1]", "assert word != 'amber'", "return word"))
    done = project.run("heldout")
    assert "brittle is no finalist, as on search it breaks a guard" in done.stderr and "Promoted: half" in done.stdout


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
    assert "Best on search: lucky" in said and "Promoted: half" in said and "selection  held-out" in said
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
    assert "heldout split has fewer than" in project.run("heldout", status=2).stderr  # they have chosen finalists


@pytest.mark.slow
def test_the_budget_keeps_selection_back_too(project):
    proposer = proposing(f"propose('try', {PERFECT!r} + '#' * len(seen))")
    project.configure(task={"sizes": {"search": 10, "selection": 30, "heldout": 40}}, proposer=proposer)
    assert "Promoted" in project.run("search", "--episodes", 330).stdout
    assert 200 < project.value("SELECT count(*) FROM episodes", "--unseal") <= 330


@pytest.mark.slow
def test_ask_waits_and_promote_can_roll_back(project):
    def promoted():
        names = [row["name"] for row in project.json("list") if row["promoted"]]
        assert project.git("for-each-ref", "--format=%(subject)", "refs/heads/promoted").split()[1:] == names
        return names

    project.configure(promotion={"promote": "ask"}).submit("half", HALF)
    assert "no held-out verdict" in project.run("promote", "half", "--override", "please", status=2).stderr
    assert "half (c001) is proven, and waits for `metaharness promote`" in project.run("heldout").stdout
    assert promoted() == [] and "half waits" in project.run("export", "promoted", "out", status=2).stderr
    project.run("promote")
    assert promoted() == ["half"] and "Promoted: half" in project.run("report").stdout

    project.configure(promotion={"promote": "auto"}).submit("perfect", PERFECT)
    project.submit("same", HALF + "#")
    project.run("heldout", "perfect", "same")
    assert promoted() == ["perfect"] and "is inconclusive" in project.run("promote", "same", status=2).stderr
    for expected in (["half"], []):
        project.run("promote", "--rollback")
        project.run("heldout")
        assert promoted() == expected
    assert "nothing to roll back" in project.run("promote", "--rollback", status=2).stderr
    project.run("promote", "perfect")
    assert promoted() == ["perfect"]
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
    assert "PROBLEM: a dollar budget needs a price" in project.run("doctor", status=2).stdout
    found = project.configure(model={"price": {"input": 100, "output": 100}}).json("doctor")
    assert 0.3 < found["smallest_gain"] < 0.4 and "A gain of 0.1 takes about 3" in found["checks"]["detectable gain"]
    assert not model.asked and not project.state.exists()
    project.run("search", "--candidates", 0)
    assert "The usd budget has room for at most" in project.run("doctor").stdout
