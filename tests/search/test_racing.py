"""Racing: the order of the runs, who is stopped, and what that saves."""

import json
import random
from statistics import NormalDist, fmean

import pytest
from support.outcomes import has_line_with
from support.project import PERFECT, harness, proposing, tickets
from support.studies import ScriptedStudy

from evals import racing
from metaharness.core.records import CandidateStatus, Rebase
from metaharness.search.racing import Race
from metaharness.search.racing.prediction import expected_gain, predict_mean


@pytest.fixture
def large_project(project):
    """A project with enough search episodes for a race."""
    project.write_rows("tickets.csv", tickets(120))
    return project.configure(task={"sizes": {"search": 60, "heldout": 40}})


def race_of(study, candidate):
    return Race(study.archive, study.data, study.config, candidate)


def first_stop(study, candidate):
    """Return the first checkpoint that stops the candidate and its reason, or None."""
    race = race_of(study, candidate)
    return next(((count, reason) for count in race.checkpoints if (reason := race.reason_to_stop(count))), None)


def positions(study, race):
    """Return the place of each of the race's runs in the split's own order."""
    return [study.data.runs("search").index(run) for run in race.runs]


def stop(study, candidate, count):
    runs = [(item.id, trial) for item, trial in race_of(study, candidate).runs[:count]]
    status = CandidateStatus(study=study.archive.study.id, candidate=candidate.id, status="raced_out")
    study.archive.record(status.model_copy(update={"deciding_runs": runs}))


GOOD = [1, 1, 0, 1] * 15
POOR = [0, 1, 0, 1] * 15  # still ahead of the seed
STEPS = {"search": {"objectives": ["score", "min:steps"]}}
MARGIN = {"promotion": {"margin": 0.3}}


@pytest.mark.unit
@pytest.mark.parametrize(
    ("settings", "ours", "stopped_by"),
    [
        pytest.param({}, {"score": POOR}, "good", id="behind"),
        pytest.param({}, {"score": POOR, "tokens": 85}, "good", id="behind and a little cheaper"),
        pytest.param({}, {"score": POOR, "tokens": 50}, None, id="behind and much cheaper"),
        pytest.param({"search": {"objectives": ["score"]}}, {"score": POOR, "tokens": 50}, "good", id="score alone"),
        pytest.param({"search": {"finalists": 1}}, {"score": POOR, "tokens": 50}, "good", id="no place left"),
        pytest.param({}, {"score": 0.1, "tokens": 1}, "seed", id="cheap but behind the seed"),
        pytest.param(MARGIN, {"score": 0.1, "tokens": 1}, None, id="cheap and within the margin"),
        pytest.param(MARGIN, {"score": POOR, "tokens": 85}, None, id="cheap enough for the margin"),
        pytest.param(MARGIN, {"score": POOR}, "good", id="too expensive for the margin"),
        pytest.param({}, {"score": GOOD, "tokens": 900}, None, id="a tie"),
        pytest.param({}, {"score": [*GOOD[:58], 1, 1]}, None, id="ahead only at the end"),
        pytest.param({}, {"score": [None] * 60}, None, id="an outage"),
        pytest.param(STEPS, {"score": POOR, "metrics": {"steps": 3}}, None, id="ahead on a metric"),
        pytest.param(STEPS, {"score": POOR, "metrics": {"steps": 4}}, None, id="level on a metric"),
        pytest.param(STEPS, {"score": POOR, "metrics": {"steps": 5}}, "good", id="behind on a metric"),
        pytest.param({"search": {"objectives": ["tokens"]}}, {"score": 1, "tokens": 101}, "good", id="cost alone"),
        pytest.param({"search": {"objectives": ["tokens"]}}, {"score": POOR, "tokens": 99}, None, id="least cost"),
        pytest.param(
            {"task": {"sizes": {"search": 60, "heldout": 0}}}, {"score": 0.1, "tokens": 1}, None, id="no look"
        ),
        pytest.param({"task": {"sizes": {"search": 60, "selection": 9}}}, {"score": POOR}, None, id="shortlisted"),
    ],
)
def test_a_proposal_is_stopped_if_it_cannot_become_a_finalist(large_project, settings, ours, stopped_by):
    study = ScriptedStudy(large_project.configure(**settings))
    study.add("good", GOOD, metrics={"steps": 4})
    found = first_stop(study, study.add("ours", status="pending", **ours))
    assert (found and found[1].split()[-1].strip("()")) == stopped_by


@pytest.mark.unit
@pytest.mark.parametrize(("direction", "low_is_stopped"), [("max", True), ("min", False)])
def test_a_race_follows_the_direction_and_the_units_of_the_score(project, direction, low_is_stopped):
    project.write("task.py", "episodes = lambda: [{'input': n} for n in range(80)]\ngrade = lambda episode, answer: 0")
    sizes = {"search": 60, "heldout": 10}
    project.sections["task"] = {"kind": "python", "score_range": [-900, 900], "direction": direction, "sizes": sizes}
    study = ScriptedStudy(project.configure())
    low, high = (study.add(str(sign), [sign * 300, 0, sign * 500] * 20, status="pending") for sign in (-1, 1))
    assert (bool(first_stop(study, low)), bool(first_stop(study, high))) == (low_is_stopped, not low_is_stopped)


@pytest.mark.unit
def test_disputed_episodes_run_first_and_the_leaders_errors_are_no_smoke_episodes(large_project):
    study = ScriptedStudy(large_project)
    study.give_results(study.seed, "search", [1] * 25 + [0] * 34 + [1])
    study.add("other", [1] * 25 + [0] * 25 + [1] * 9 + [1], tokens=200)
    study.add("leader", [1] * 25 + [0] * 24 + [1] * 10 + ["error"])
    order = positions(study, race_of(study, study.add("new", status="pending")))
    assert order == [49, 50, 51, 52, 53, 59, *range(54, 59), *range(49)]


@pytest.mark.unit
def test_groups_take_turns(project):
    project.write_rows("tickets.csv", [row | {"group": n // 4} for n, row in enumerate(tickets(120))])
    study = ScriptedStudy(project.configure(task={"group": "group", "sizes": {"search": 60, "heldout": 40}}))
    disputed = study.data.splits.items["search"][0].unit
    study.add("leader", [1 if item.unit == disputed else 0.25 for item, _ in study.data.runs("search")])
    groups = [item.unit for item, _ in race_of(study, study.add("new", status="pending")).runs]
    assert groups[0] == disputed and len(set(groups[:15])) == 15


@pytest.mark.unit
def test_a_race_looks_only_at_the_runs_up_to_its_checkpoint(large_project):
    study = ScriptedStudy(large_project)
    study.add("good", score=1)
    count, reason = first_stop(study, study.add("fading", score=[1] * 20 + [0] * 40, status="pending"))
    assert count == 22 and has_line_with(reason, 22, 60, "0.909", "1.000", "c001", "good")


@pytest.mark.unit
def test_runs_past_the_checkpoint_that_stopped_a_candidate_change_no_later_race(large_project):
    study = ScriptedStudy(large_project)
    stopped = study.add("stopped", [0] * 6, status="pending")
    stop(study, stopped, 6)
    new = study.add("new", status="pending")
    before = race_of(study, new).runs
    study.give_results(stopped, "search", [0] * 6 + [0.25] * 9 + [1] * 5)
    assert race_of(study, new).runs == before


@pytest.mark.unit
def test_a_proposal_is_expected_to_score_like_its_parent(large_project):
    """Both proposals start behind the leader. One has a parent that made up for that on the later episodes."""
    study = ScriptedStudy(large_project)
    study.add("leader", [1] * 20 + [0.5] * 40)
    weak, strong = (study.add(str(later), [0.5] * 20 + [later] * 40) for later in (0.3, 0.7))
    assert first_stop(study, study.add("of weak", 0.7, status="pending", parent=weak))
    assert not first_stop(study, study.add("of strong", 0.7, status="pending", parent=strong))


@pytest.mark.unit
def test_a_proposal_that_cannot_catch_up_is_stopped_however_much_it_improves_on_its_parent(large_project):
    study = ScriptedStudy(large_project)
    study.add("perfect", 1)
    assert first_stop(study, study.add("nearly", [1] * 7 + [0] + [1] * 52, status="pending"))[0] == 8


@pytest.mark.unit
def test_an_earlier_proposal_of_the_same_iteration_is_a_rival_while_it_is_in_the_race(large_project):
    study = ScriptedStudy(large_project)
    scores = {"first": POOR, "good": 1, "last": POOR}
    first, good, last = (study.add(name, score, status="pending", iteration=1) for name, score in scores.items())
    assert first_stop(study, first) is None and first_stop(study, good) is None
    count, reason = first_stop(study, last)
    assert "good" in reason
    stop(study, good, count)
    assert first_stop(study, last) is None


@pytest.mark.unit
@pytest.mark.parametrize("iteration", [1, 2], ids=["a sibling", "an earlier candidate"])
@pytest.mark.parametrize("flaw", [{"memorised": True}, {"seconds": 9}], ids=["memorised", "breaks a guard"])
def test_a_rival_that_cannot_be_promoted_stops_nobody(large_project, flaw, iteration):
    study = ScriptedStudy(large_project.configure(promotion={"guards": {"seconds": 5}}))
    study.add("flawed", score=1, **flaw)
    assert first_stop(study, study.add("honest", score=0.5, status="pending", iteration=iteration)) is None


@pytest.mark.unit
def test_a_candidate_that_was_rebased_is_a_rival_only_as_it_is_on_the_present_seed(large_project):
    study = ScriptedStudy(large_project)
    original, rebased = study.add("original", score=1), study.add("rebased", score=0.4)
    study.archive.record(Rebase(candidate=original.id, onto=study.seed.id, result=rebased.id))
    assert first_stop(study, study.add("new", score=0.5, status="pending")) is None


@pytest.mark.unit
def test_a_verdict_has_no_say_in_a_race(large_project):
    study = ScriptedStudy(large_project)
    assert study.take_look(study.add("good", GOOD), 1) == "promoted"
    assert first_stop(study, study.add("cheap", POOR, status="pending", tokens=10)) is None


@pytest.mark.unit
def test_the_prediction_covers_the_final_mean_as_often_as_it_claims():
    rng = random.Random(0)
    variances = [0.25] * 30 + [0.02] * 70
    covered = []
    for _ in range(500):
        shift = rng.gauss(0, 1)
        series = [rng.gauss(0.5 + shift * each, each**0.5) for each in variances]
        predicted = predict_mean(series[:12], [0.5] * 100, variances)
        covered.append(0.05 < predicted.cdf(fmean(series)) < 0.95)
    assert 0.85 < fmean(covered) < 0.95
    assert predict_mean(series, [0.5] * 100, variances).mean == pytest.approx(fmean(series))


@pytest.mark.unit
def test_the_expected_gain_is_the_mean_of_the_positive_part():
    lead = NormalDist(-0.5, 2)
    assert expected_gain(lead) == pytest.approx(fmean(max(0, lead.inv_cdf(n / 2000)) for n in range(1, 2000)), rel=0.01)


@pytest.mark.unit
def test_racing_saves_much_and_loses_little_when_candidates_are_close():
    outcomes = [racing.replay(racing.draw_search(seed, candidates=10, episodes=60)[0], orders=2) for seed in range(4)]
    assert fmean(outcome.share_run for outcome in outcomes) < 0.55
    assert fmean(outcome.points_lost for outcome in outcomes) < 1


@pytest.mark.slow
@pytest.mark.skipif(not racing.MATRICES.is_dir(), reason="needs the real searches in ../shared/data/matrices")
def test_real_searches_run_about_half_of_their_episodes():
    outcomes = [racing.replay(racing.read_search(path), orders=5) for path in racing.MATRICES.glob("search_*.csv")]
    assert fmean(outcome.share_run for outcome in outcomes) < 0.53  # five orders vary more than the eval's hundred
    assert fmean(outcome.points_lost for outcome in outcomes) <= 0.3


@pytest.mark.slow
def test_a_hopeless_candidate_is_stopped_at_the_same_place_whatever_the_timing(large_project):
    jitter = "import random, time; time.sleep(random.SystemRandom().random() / 50)"
    poor = harness(jitter, "return 'blue' if episode.input.endswith('blue') else 'none'")
    large_project.configure(
        proposer=proposing(f"propose('a-good', {PERFECT!r}); propose('b-poor', {poor!r}); propose('c', {poor!r})")
    )
    seen = []
    for concurrency in (3, 64):
        if large_project.state.exists():
            large_project.state.rename(large_project.root / "first")
        done = large_project.configure(search={"concurrency": concurrency}).run(
            "search", "--candidates", 3, "--no-heldout"
        )
        seen.append(large_project.rows("SELECT status, reason FROM candidates"))
    assert seen[0] == seen[1] and has_line_with(done.stderr, "b-poor", "raced_out", 60, "a-good")
    assert [(row["status"], row["score"]) for row in large_project.json("list")] == [
        ("evaluated", 0.25),
        ("evaluated", 1),
        ("raced_out", None),
        ("duplicate", None),
    ]
    assert len(large_project.traces("c002")) < 60
    assert (
        json.loads(next(large_project.state.glob("search/*/candidates/c002/scores.json")).read_text())["score"] is None
    )
    assert "reevaluate c002" in large_project.run("heldout", "b-poor", status=2).stderr

    large_project.submit("finished", poor)
    assert large_project.rows("SELECT status, reason FROM candidates WHERE id = 'c002'") == [("evaluated", "")]
    assert large_project.rows("SELECT count(*), avg(score) FROM episodes WHERE candidate = 'c002'") == [(60, 0.25)]


@pytest.mark.slow
def test_a_candidate_that_has_memorised_races_nobody_out(large_project):
    large_project.run("search", "--candidates", 0)
    known = {trace[0]["input"]: trace[-1]["target"] for trace in large_project.traces("c000")}
    half = harness("return 'red' if episode.input.endswith('red') else 'blue'")
    cheat = harness(f"return {known!r}.get(episode.input)")
    large_project.configure(proposer=proposing(f"propose('a-cheat', {cheat!r}); propose('b-half', {half!r})"))
    assert has_line_with(large_project.run("search", "--candidates", 2, "--no-heldout").stderr, "a-cheat", "memorised")
    assert large_project.json("show", "b-half")["score"] == 0.5
