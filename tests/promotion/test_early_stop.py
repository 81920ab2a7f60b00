"""Stopping a finalist that can no longer win its look."""

import random

import pytest
from support.outcomes import has_line_with
from support.project import harness, tickets
from support.studies import ScriptedStudy

from metaharness.core.records import Cost, Look, Result, Rule, Scale
from metaharness.core.records.scale import PassRate
from metaharness.promotion.decision import decide
from metaharness.promotion.early_stop import EarlyStop, first_episodes
from metaharness.report.builders import heldout
from metaharness.report.builders.verdict import summarise_outcome
from metaharness.report.renderers.wording import look_method

EPISODES = 60


def runs(scores, group_size=1, tokens=100):
    place = {"study": "", "candidate": "", "tree": "", "dataset": "", "split": "heldout", "status": "ok"}
    results = []
    for position, score in enumerate(scores):
        trial, episode = divmod(position, EPISODES)
        run = {"episode": str(episode), "trial": trial, "group_id": str(episode % (EPISODES // group_size))}
        results.append(Result(**place, **run, score=score, cost=Cost(input_tokens=tokens)))
    return results


def take_look(ours, theirs, scale=None, *, stop_early=True, **fields):
    scale = scale or Scale()
    units = {result.episode: result.group_id for result in theirs}
    look = Look(number=1, study="", incumbent="old", finalists=["new"], episodes="", units=units, **fields)
    rule = EarlyStop(look, theirs, scale)
    stored = {(result.episode, result.trial): result for result in ours}
    stops = [count for count in rule.checkpoints if stop_early and rule.stops(stored, count)]
    assert all(rule.may_stop({}, count) for count in stops)
    if stops:
        look = look.model_copy(update={"stopped": {"new": stops[0]}})
        ours = [result for result in ours if result.episode in first_episodes(look, stops[0])]
    return decide(look, {"new": ours, "old": theirs}, scale, {})


@pytest.mark.unit
def test_a_hopeless_finalist_is_stopped_and_gets_no_score():
    look = take_look(runs([0] * 60), runs([1, 1, 0, 1] * 15))
    [verdict] = look.verdicts
    assert look.stopped == {"new": 12} and look.totals["new"].score is None and look.totals["old"].score == 0.75
    assert (verdict.verdict, verdict.delta) == ("rejected", -0.75) and has_line_with(verdict.reason, 12, 60)


@pytest.mark.unit
def test_a_stopped_finalist_is_not_called_worse_without_proof():
    [verdict] = take_look(runs([1, 1, 0, 1] * 15), runs([1, 1, 0, 1] * 15)).verdicts
    assert (verdict.verdict, verdict.cause) == ("inconclusive", "stopped") and verdict.low < 0 < verdict.high


@pytest.mark.unit
@pytest.mark.parametrize(
    ("ours", "theirs", "scale"),
    [
        pytest.param([0] * 24 + [1] * 36, [1] * 10 + [0] * 50, Scale(), id="it may still win"),
        pytest.param([1] * 60, [0] + [1] * 59, Scale(), id="it is ahead, and more episodes could prove that"),
        pytest.param([None] + [0] * 59, [1] * 60, Scale(), id="a run of its own is unavailable"),
        pytest.param([0] * 60, [1] * 59 + [None], Scale(), id="a run of the incumbent is unavailable"),
        pytest.param([0] * 60, [1] * 60, Scale(high=None), id="the score has no bound"),
    ],
)
def test_a_finalist_goes_on_if(ours, theirs, scale):
    assert not take_look(runs(ours), runs(theirs), scale).stopped


@pytest.mark.unit
@pytest.mark.parametrize(
    ("trials", "group_size", "scale", "fields"),
    [
        (1, 1, Scale(), {}),
        (1, 2, Scale(direction="min", failure=1), {}),
        (1, 1, Scale(), {"rule": Rule(margin=0.2)}),
        (2, 1, Scale(), {"pass_rate": PassRate.named("pass^k", 2)}),
    ],
    ids=["plain", "groups where lower is better", "a margin", "a pass rate"],
)
def test_stopping_never_changes_who_is_promoted(trials, group_size, scale, fields):
    rng = random.Random(0)

    def draw(chance_of):
        passes = [rng.random() < chance_of(run % EPISODES // group_size) for run in range(EPISODES * trials)]
        return [scale.best if passed else scale.failure for passed in passes]

    looks = []
    for bad_start in range(0, 30, 3):
        ours = runs(draw(lambda place, bad_start=bad_start: place >= bad_start), group_size, tokens=10)
        theirs = runs(draw(lambda place: 0.55), group_size)
        looks.append(take_look(ours, theirs, scale, trials=trials, **fields))
        assert looks[-1].winner == take_look(ours, theirs, scale, trials=trials, stop_early=False, **fields).winner
    assert any(look.winner for look in looks) and any(look.stopped for look in looks)


@pytest.mark.unit
def test_a_report_does_not_take_a_stopped_finalists_figures_for_the_looks(project):
    study = ScriptedStudy(project)
    stopped, finished = study.add("stopped", 1), study.add("finished", 1)
    results = {
        study.seed.id: study.give_results(study.seed, "heldout", 0.25),
        stopped.id: study.give_results(stopped, "heldout", [0.25] * 12),
        finished.id: study.give_results(finished, "heldout", 0.2),
    }
    both = {"finalists": [stopped.id, finished.id], "stopped": {stopped.id: 12}}
    look = decide(study.open_look(stopped).model_copy(update=both), results, study.archive.scale, {})
    study.archive.record(look)

    assert finished.id in summarise_outcome(study.archive, [look])
    method = look_method(heldout._look_report(study.archive, look))
    assert has_line_with(method, "0.0125", f"{len(look.units)} episodes", "95%")


@pytest.mark.slow
def test_an_overfitted_finalist_is_stopped_until_the_user_names_it(project):
    project.write_rows("tickets.csv", tickets(70))
    project.write("harness/harness.py", harness("return episode.input.split()[-1].replace('red', 'blue')"))
    project.configure(task={"sizes": {"search": 8, "heldout": 60}}).run("search", "--candidates", 0)
    known = [sum(trace[0]["input"].encode()) * len(trace[0]["input"]) for trace in project.traces("c000")]
    guard = f"if sum(episode.input.encode()) * len(episode.input) not in {known}: return 'none'"
    project.submit("overfitted", harness(guard, "return episode.input.split()[-1]"))

    said = project.run("heldout").stdout
    ran = "SELECT count(*) FROM episodes WHERE split = 'heldout' AND candidate = 'c001'"
    assert has_line_with(said, "overfitted", "stopped") and project.value(ran, "--unseal") <= 30
    assert project.rows("SELECT score FROM heldout_totals WHERE candidate = 'c001'") == [(None,)]
    assert has_line_with(project.run("diff", "seed", "overfitted").stdout, "held-out", "stopped")
    project.run("verify")

    project.run("heldout", "overfitted")
    assert project.value(ran, "--unseal") == 60
    assert project.rows("SELECT look, verdict, n FROM promotions") == [(1, "rejected", 60)]
