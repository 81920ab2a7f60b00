"""`combine` under [search]: pass^k and pass@k in ranking, racing, promotion, and all that shows a score."""

import asyncio
import json
from collections import Counter
from itertools import combinations, product
from math import prod
from statistics import fmean

import pytest
from aiohttp.test_utils import TestClient, TestServer
from support.outcomes import has_caveat_with, has_line_with, promoted_name
from support.project import harness, proposing, tickets
from support.studies import ScriptedStudy, names

from metaharness.archive.ranking import best_candidate
from metaharness.core.errors import UserError
from metaharness.core.records import Rule
from metaharness.core.records.scale import PassRate
from metaharness.promotion.decision import decide
from metaharness.promotion.heldout import open_look
from metaharness.report.builders import check
from metaharness.report.types import CheckVerdict
from metaharness.search.finalists import FinalistChooser
from metaharness.search.racing import Race
from metaharness.viewer.server import Viewer


def study_of(project, combine, trials=2):
    return ScriptedStudy(project.configure(search={"trials": trials, "combine": combine}))


def scores(study, *patterns, split="search"):
    """Return a score for each run. The episodes take turns among the patterns, which have a score for each trial."""
    places = {item.id: place for place, item in enumerate(study.data.splits.items[split])}
    return [patterns[places[item.id] % len(patterns)][trial] for item, trial in study.data.runs(split)]


FLAKY = (1, 1), (1, 0), (0, 1), (1, 0)  # The mean is 0.625, pass^2 is 0.25 and pass@2 is 1.
STEADY = (1, 1), (0, 0)  # All three are 0.5.


@pytest.mark.unit
@pytest.mark.parametrize(("trials", "k"), [(1, 1), (4, 1), (4, 2), (4, 4), (8, 3)])
def test_the_estimators_are_the_published_ones_and_are_unbiased(trials, k):
    every = PassRate.named(f"pass^{k}", trials)
    some = PassRate.named(f"pass@{k}", trials)
    for passes in range(trials + 1):
        draws = list(combinations([True] * passes + [False] * (trials - passes), k))
        assert every.estimate(passes) == pytest.approx(fmean(map(all, draws)))  # tau-bench's definition
        assert some.estimate(passes) == pytest.approx(fmean(map(any, draws)))  # HumanEval's

    def expected_value(rate):
        outcomes = product([0, 1], repeat=trials)
        return sum(prod(0.7 if won else 0.3 for won in outcome) * rate.estimate(sum(outcome)) for outcome in outcomes)

    assert expected_value(every) == pytest.approx(0.7**k)
    assert expected_value(some) == pytest.approx(1 - 0.3**k)


@pytest.mark.unit
@pytest.mark.parametrize(
    ("combine", "flaky_score", "winner"), [("mean", 0.625, "flaky"), ("pass^k", 0.25, "steady"), ("pass@k", 1, "flaky")]
)
def test_the_measure_chooses_the_best_and_the_finalist(project, combine, flaky_score, winner):
    study = study_of(project, combine)
    flaky = study.add("flaky", scores(study, *FLAKY))
    steady = study.add("steady", scores(study, *STEADY))
    assert [study.archive.totals(candidate).score for candidate in (flaky, steady)] == [flaky_score, 0.5]
    assert best_candidate(study.archive).name == winner
    assert names(FinalistChooser(study.archive, study.data, study.config).finalists()) == [winner]


@pytest.mark.unit
@pytest.mark.parametrize(("combine", "loser"), [("mean", "steady"), ("pass^k", "flaky")])
def test_the_measure_decides_a_race_a_look_and_a_check(project, combine, loser):
    project.write_rows("tickets.csv", tickets(200))
    study = study_of(project.configure(task={"sizes": {"search": 80, "heldout": 100}}), combine, trials=4)
    patterns = {"flaky": [(1, 1, 1, 0)], "steady": [(1, 1, 1, 1), (0, 0, 0, 0)]}
    behind_patterns = patterns.pop(loser)
    [(winner, ahead_patterns)] = patterns.items()
    ahead = study.add(winner, scores(study, *ahead_patterns))
    behind = study.add(loser, scores(study, *behind_patterns), status="pending")

    race = Race(study.archive, study.data, study.config, behind)
    reason = next(filter(None, map(race.reason_to_stop, race.checkpoints)))
    assert winner in reason and ("pass^4" in reason) == (combine != "mean")

    old, new = (study.archive.results(candidate, "search") for candidate in (ahead, behind))
    assert check.decide(study.archive, Rule(), old, new).verdict == CheckVerdict.WORSE
    assert check.decide(study.archive, Rule(), new, old).verdict == CheckVerdict.NOT_SHOWN_WORSE

    results = {
        ahead.id: study.give_results(ahead, "heldout", scores(study, *ahead_patterns, split="heldout")),
        study.seed.id: study.give_results(study.seed, "heldout", scores(study, *behind_patterns, split="heldout")),
    }
    look = open_look(study.archive, study.data, study.config.promotion, [ahead])
    assert decide(look, results, study.data.task.scale, {}).winner == ahead.id


@pytest.mark.unit
def test_a_race_is_checked_on_whole_episodes_and_never_during_an_outage(project):
    project.write_rows("tickets.csv", tickets(120))
    study = study_of(project.configure(task={"sizes": {"search": 60, "heldout": 40}}), "pass^k", trials=3)
    study.add("good", score=1)
    race = Race(study.archive, study.data, study.config, study.add("cut off", scores(study, (0, None, 0))))
    assert race.checkpoints
    for count in race.checkpoints:
        assert set(Counter(item.id for item, _ in race.runs[:count]).values()) == {3}
        assert race.reason_to_stop(count) is None


@pytest.mark.unit
@pytest.mark.parametrize("combine", ["pass^k", "pass@k", "pass^2", "pass@2"])
def test_an_unavailable_trial_never_lifts_a_candidate(project, combine):
    study = study_of(project.configure(task={"sizes": {"search": 2, "heldout": 40}}), combine, trials=3)
    totals = {}
    for pattern in product([0, 1, None], repeat=3):
        totals[pattern] = study.archive.totals(study.add(str(pattern), scores(study, (1, 1, 1), pattern)))
    for pattern, found in totals.items():
        assert found.floor <= totals[tuple(score or 0 for score in pattern)].score


@pytest.mark.unit
def test_an_episode_that_lacks_a_trial_counts_only_if_it_has_failed_already(project):
    study = study_of(project, "pass^k")
    candidate = study.add("cut off", scores(study, (1, 1), (0, None), (1, None), (0, 0)))
    totals = study.archive.totals(candidate)
    assert (totals.score, totals.floor) == (pytest.approx(1 / 3), 0.25)
    half_run = study.add("half run", [1] * 10, status="pending")
    assert (study.archive.totals(half_run).score, study.archive.totals(half_run).floor) == (None, 0)

    query = "SELECT candidate, avg(score) FROM episode_scores GROUP BY ALL ORDER BY ALL"
    assert project.rows(query) == [("c000", 0), ("c001", pytest.approx(1 / 3)), ("c002", None)]

    results = {
        candidate.id: study.give_results(candidate, "heldout", scores(study, (1, None), split="heldout")),
        study.seed.id: study.give_results(study.seed, "heldout", 0),
    }
    look = open_look(study.archive, study.data, study.config.promotion, [candidate])
    [verdict] = decide(look, results, study.data.task.scale, {}).verdicts
    assert (verdict.verdict, verdict.cause) == ("inconclusive", "unavailable")


@pytest.mark.unit
def test_a_pass_is_the_best_score_also_where_lower_is_better(project):
    project.write("task.py", "def grade(episode, answer):\n    return 0")
    project.configure(task={"kind": "python", "score_range": [0, 10], "direction": "min"})
    study = study_of(project, "pass^2", trials=4)
    study.add("near", scores(study, (0.1, 0.1, 0.1, 0)))
    exact = study.add("exact", scores(study, (0, 0, 1e-9, 10)))
    assert best_candidate(study.archive) == exact
    assert study.archive.totals(exact).score == 0.5
    assert project.value("SELECT avg(score) FROM episode_scores WHERE candidate = 'c002'") == 0.5


@pytest.mark.unit
@pytest.mark.parametrize(
    ("search", "task", "named"),
    [
        ({"combine": "median"}, {}, "pass@k"),
        ({"combine": "pass^0"}, {}, "pass@k"),
        ({"combine": "pass^3", "trials": 2}, {}, "trials = 3"),
        ({"combine": "pass^k"}, {"failure_score": 1}, "failure_score"),
    ],
)
def test_a_measure_that_cannot_be_worked_out_is_refused(project, search, task, named):
    project.write("task.py", "def grade(episode, answer):\n    return 0")
    with pytest.raises(UserError, match=named):
        ScriptedStudy(project.configure(search=search, task={"kind": "python"} | task))


def viewer_pages(project, paths):
    async def fetch():
        async with TestClient(TestServer(Viewer(project.root, project.root / "scratch").application())) as client:
            return {path: await (await client.get(path)).text() for path in paths}

    return asyncio.run(fetch())


@pytest.mark.slow
def test_a_search_by_pass_hat_k_and_then_by_the_mean(project, serve):
    tosses = Counter()

    def toss(asked):  # Of an episode's two trials, one gets each side.
        tosses[asked.prompt] += 1
        return "heads" if tosses[asked.prompt] % 2 else "tails"

    server = serve(toss, strict=False)
    steady = harness("return 'green' if episode.input.endswith('green') else 'red'")
    flaky = harness("return episode.input.split()[-1] if self.ctx.model(episode.input).text == 'heads' else 'red'")
    project.configure(
        model=server.settings(),
        proposer=proposing(f"propose('flaky', {flaky!r}); propose('steady', {steady!r})"),
        search={"trials": 2, "combine": "pass^k", "objectives": ["score"]},
    )
    done = project.run("search", "--candidates", 2)
    assert promoted_name(project) == "steady"
    assert has_line_with(done.stderr, "flaky", "pass^2 0.250") and has_line_with(done.stdout, "0.500 (pass^2)")

    for command in ("list", "frontier", "show steady", "diff seed steady", "report"):
        assert "pass^2" in project.run(*command.split()).stdout, command
    for path, text in viewer_pages(project, ["/", "/candidates", "/candidates/c002", "/compare"]).items():
        assert "pass^2" in text, path
    stored = json.loads(next(project.state.glob("search/*/candidates/c001/scores.json")).read_text())
    assert (stored["score"], stored["combine"]) == (0.25, "pass^2")
    project.run("export", "steady", "bundle")
    assert json.loads(next(project.root.glob("bundle/*/evidence.json")).read_text())["search"]["combine"] == "pass^2"
    project.run("controls")
    for view in ("studies", "episode_scores", "promotions", "heldout_totals", "controls"):
        assert project.rows(f"SELECT DISTINCT combine FROM {view}") == [("pass^2",)]
    assert project.rows("SELECT DISTINCT split FROM episode_scores") == [("search",)]
    costs = project.json("sql", "--saved", "cost")
    assert {row["name"]: row["score"] for row in costs} == {"seed": 0.25, "flaky": 0.25, "steady": 0.5}

    # Another measure repeats no run, and shows no held-out figure until it has paid for a look.
    runs = "SELECT count(*) FROM all_episodes"
    before = project.value(runs, "--unseal"), len(server.asked), project.rows("FROM heldout_totals")
    done = project.configure(search={"combine": None}).run("search", "--candidates", 2, "--no-heldout")
    assert has_line_with(done.stdout, "flaky", "0.625")
    assert (project.value(runs, "--unseal"), len(server.asked), project.rows("FROM heldout_totals")) == before
    assert project.value("SELECT count(*) FROM studies") == 1
    assert has_caveat_with(project, "pass^2", "mean")
    assert "pass^2" in project.run("controls", status=2).stderr

    project.run("heldout")
    first, second = project.rows("SELECT combine, alpha, reuse FROM promotions ORDER BY look")
    assert (first[0], second[0], second[2]) == ("pass^2", "mean", True) and second[1] < first[1]
    assert project.json("verify")["checked"]["verdicts recomputed"] == 2
