"""Racing, and the cache of model replies."""

import json
from itertools import count

import pytest
from support.outcomes import api, has_line_with
from support.project import ECHO, PERFECT, harness, proposing, tickets
from support.studies import ScriptedStudy

from evals import racing
from metaharness.core.records import Cost, Result
from metaharness.search.racing import Race, checkpoints, is_beaten


def runs(scores, tokens=100, group=str, **metrics):
    blank = dict.fromkeys(("study", "candidate", "tree", "dataset", "episode"), "") | {"split": "search", "trial": 0}
    cost = Cost(input_tokens=tokens)
    return [
        Result(**blank, group_id=group(n), status="ok", score=score, cost=cost, metrics=metrics)
        for n, score in enumerate(scores)
    ]


POOR, GOOD, BOTH = [0, 0, 0, 1] * 5, [1, 1, 0, 1] * 5, ["score", "tokens"]


@pytest.mark.unit
@pytest.mark.parametrize(
    ("ours", "theirs", "objectives", "sign", "beaten"),
    [
        (runs(POOR), runs(GOOD), BOTH, 1, True),
        (runs(POOR), runs(GOOD), BOTH, -1, False),
        (runs(POOR, tokens=99), runs(GOOD), BOTH, 1, False),
        (runs(POOR, tokens=99), runs(GOOD), ["score"], 1, True),
        (runs(GOOD, tokens=900), runs(GOOD), BOTH, 1, False),
        (runs([0, *GOOD[1:]]), runs(GOOD), BOTH, 1, False),
        (runs([None, *POOR[1:]]), runs(GOOD), BOTH, 1, False),
        (runs(POOR, group=lambda n: str(n // 4)), runs(GOOD), BOTH, 1, False),
        (runs(POOR, steps=3), runs(GOOD, steps=4), ["score", "min:steps"], 1, False),
        (runs(POOR, steps=3), runs(GOOD, steps=4), ["score", "max:steps"], 1, True),
        (runs(POOR, harm=0), runs(GOOD, harm=0), ["score", "min:harm"], 1, False),
    ],
    ids=["behind", "lower", "cheaper", "score", "tie", "close", "unavailable", "groups", "fewer", "more", "rare"],
)
def test_who_is_beaten(ours, theirs, objectives, sign, beaten):
    assert is_beaten(ours, theirs, objectives, sign) is beaten


@pytest.mark.unit
def test_a_check_waits_for_enough_of_every_dataset():
    def order(*small, group=str):
        return [("small", group(n)) if n in small else ("large", str(n)) for n in range(100)]

    assert checkpoints(100, order(*range(0, 100, 2))) == checkpoints(100)
    assert checkpoints(100, order(*range(4, 100, 5))) == [50, 60, 70, 80, 90]
    assert checkpoints(100, order(*range(0, 100, 2), group=lambda n: str(n // 8))) == [80, 90]
    assert checkpoints(100, order(3, 70)) == [80, 90]
    assert checkpoints(100, order(3, 95)) == []


@pytest.mark.unit
def test_the_simulation_drives_the_rule():
    assert checkpoints(100) == list(range(20, 100, 10)) and checkpoints(24) == []
    used = sum(racing.simulate(["score"], seed)["runs"] for seed in range(5))
    assert 0.3 < used / (5 * racing.CANDIDATES * racing.EPISODES) < 0.6


@pytest.fixture
def large_project(project):
    """A project with enough search episodes for a race."""
    project.write_rows("tickets.csv", tickets(120))
    return project.configure(task={"sizes": {"search": 60, "heldout": 40}})


def race_of(study, candidate):
    return Race(study.archive, study.data, study.config, candidate)


@pytest.mark.unit
def test_a_race_names_the_rival_that_is_ahead(large_project):
    study = ScriptedStudy(large_project)
    study.add("good", score=1)
    race = race_of(study, study.add("poor", score=0.25, status="pending"))
    assert race.checkpoints == [20, 30, 40, 50]
    assert has_line_with(race.reason_to_stop(20), 20, 60, "1.000", "c001", "good")


@pytest.mark.unit
def test_a_race_looks_only_at_the_runs_up_to_its_checkpoint(large_project):
    study = ScriptedStudy(large_project)
    study.add("good", score=1)
    race = race_of(study, study.add("fading", score=[1] * 20 + [0] * 40, status="pending"))
    assert race.reason_to_stop(20) is None
    assert race.reason_to_stop(40)


@pytest.mark.unit
@pytest.mark.parametrize("flaw", [{"memorised": True}, {"seconds": 9}], ids=["memorised", "breaks a guard"])
def test_a_rival_that_cannot_be_promoted_stops_nobody(large_project, flaw):
    study = ScriptedStudy(large_project.configure(promotion={"guards": {"seconds": 5}}))
    study.add("flawed", score=1, **flaw)
    assert race_of(study, study.add("honest", score=0.5, status="pending")).reason_to_stop(50) is None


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
        seen.append(
            large_project.rows("SELECT status, reason FROM candidates")
            + large_project.rows("SELECT candidate, episode FROM episodes ORDER BY ALL")
        )
    assert seen[0] == seen[1] and has_line_with(done.stderr, "b-poor", "raced_out", 20, 60)
    assert [(row["status"], row["score"]) for row in large_project.json("list")] == [
        ("evaluated", 0.25),
        ("evaluated", 1),
        ("raced_out", None),
        ("duplicate", None),
    ]
    assert len(large_project.traces("c002")) == 20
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


@pytest.mark.slow
def test_candidates_share_replies_but_trials_samples_and_the_seal_do_not(project, serve):
    numbers = count()
    server = serve(lambda asked: str(next(numbers)), delay=0.05, strict=False)
    calls = "episode.input, 0", "episode.input, 0", "'same', 0", "'same', None", "'same', 1"
    source = harness(
        f"return [{', '.join(f'ask({call})' for call in calls)}]",
        init="global ask; ask = lambda text, temperature: ctx.model(text, temperature=temperature).text",
    )
    project.write("harness/harness.py", source)
    project.configure(model=server.settings(), search={"trials": 2}, task={"sizes": {"search": 6, "heldout": 4}})
    project.submit("copy", f"{source}# The same calls.")
    project.run("heldout", "copy")

    def answers(candidate, split):
        query = (
            f"SELECT answer FROM episodes WHERE candidate = '{candidate}' AND split = '{split}' ORDER BY episode, trial"
        )
        return [json.loads(answer) for (answer,) in project.rows(query, "--unseal")]

    search, heldout = answers("c000", "search"), answers("c000", "heldout")
    assert (answers("c001", "search"), answers("c001", "heldout")) == (search, heldout)
    assert [len(set(column)) for column in zip(*search, strict=True)] == [12, 12, 2, 2, 12]
    assert [len(set(column)) for column in zip(*heldout, strict=True)] == [8, 8, 2, 8, 8]
    assert len({reply for answer in search + heldout for reply in answer}) == len(server.asked) == 40 + 34
    assert project.value("SELECT sum(input_tokens) FROM spend") == server.input_tokens
    costs = project.rows("SELECT sum(input_tokens) FROM episodes GROUP BY candidate")
    assert costs[0] == costs[1]

    project.configure(search={"cache": False}).submit("unshared", f"{source}# Once more.")
    assert len(server.asked) == 74 + 12 * 5


@pytest.mark.slow
def test_reused_replies_take_time_as_they_are_asked_for_and_cause_no_timeout(project, serve):
    server = serve(lambda asked: "red", delay=0.5, strict=False)
    top, calls = "from concurrent.futures import ThreadPoolExecutor as Pool", "map(self.ctx.model, 'abcd')"
    project.write("harness/harness.py", harness(f"return list(Pool(4).{calls})[0].text", top=top))
    project.configure(model=server.settings(price={"input": 1, "output": 1}), search={"concurrency": 1})
    project.configure(task={"sizes": {"search": 2, "heldout": 2}}, sandbox={"timeout": "4s"})
    project.submit("serial", harness(f"return list({calls})[0].text"))
    assert len(server.asked) == 4 and project.value("SELECT min(seconds) FROM episodes WHERE candidate = 'c001'") >= 2

    server.delay = 0
    project.configure(model={"price": {"input": 2, "output": 2}})
    project.submit("slow", harness(f"list({calls}); time.sleep(2.05); return 'red'", top="import time"))
    assert project.rows("SELECT DISTINCT status FROM episodes") == [("ok",)] and len(server.asked) == 8
    assert project.value("SELECT max(usd) / min(usd) FROM episodes") == pytest.approx(2)


@pytest.mark.slow
def test_a_search_whose_replies_are_all_cached_still_ends(project, serve):
    server = serve(lambda asked: "red", strict=False)
    project.write("harness/harness.py", ECHO)
    proposer = proposing(f"[propose(f'p{{n}}', {ECHO!r} + f'# {{len(seen)}} {{n}}') for n in range(30)]")
    project.configure(model=server.settings(), proposer=proposer, task={"sizes": {"search": 2, "heldout": 2}})
    assert api(project).search(tokens="1M", heldout=False).stop_reason == "nothing_spent"
    assert len(server.asked) == 2
