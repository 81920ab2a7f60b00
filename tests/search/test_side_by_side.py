"""An iteration's proposals race side by side. In the unit tests the races are scripted, and no harness is run."""

import asyncio
import random
from types import SimpleNamespace

import pytest
from support.project import harness, proposing
from support.studies import ScriptedStudy, names

import metaharness
from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.events import Activity
from metaharness.core.records import Draft, Iteration
from metaharness.evaluation.batch import Batch, batch_size, wave_end
from metaharness.evaluation.waves import Waves
from metaharness.project.progress import ProgressDisplay
from metaharness.report.builders import behaviour
from metaharness.report.builders.candidates import summarise_candidate
from metaharness.report.renderers.wording import behaviour_summary
from metaharness.search.batches import BatchScorer
from metaharness.search.finalists import FinalistChooser
from metaharness.search.forecast import BudgetPlanner, CostEstimator
from metaharness.search.stopping import StopConditions

RUNS = 60
CHECKPOINTS = [6, 8, 10, 12, 14, 16, 18, 20, 25, 30, 40, 50]


class Racer:
    """Stands in for a candidate, its rule and its scheduler. A run takes a random number of turns of the event loop."""

    runs = range(RUNS)
    checkpoints = CHECKPOINTS

    def __init__(self, race, number, stop_at):
        self.id = f"c{number:03}"
        self.done = set(range(5))
        self.passed = 0
        self.has_ended = False
        self.stopped_at = None
        self._race = race
        self._stop_at = stop_at

    def reason_to_stop(self, count):
        assert self.done >= set(range(count))
        assert all(other.has_ended or other.passed >= count for other in self._race.racers if other.id < self.id)
        if self._stop_at and count >= self._stop_at:
            return "behind"
        self.passed = count
        return None

    def pending(self, runs):
        return [run for run in runs if run not in self.done]

    unscored = pending

    async def run(self, runner, runs):
        for run in runs:
            self._race.pay()
            for _ in range(self._race.random.randrange(4)):
                await asyncio.sleep(0)
            self.done.add(run)


class ScriptedRace:
    """Races candidates that are behind from the given checkpoints on. `money` pays for that many runs."""

    def __init__(self, *stops, concurrency=16, seed=0, money=1000):
        self.random = random.Random(seed)
        self.racers = [Racer(self, number, stop_at) for number, stop_at in enumerate(stops)]
        self.money = money
        config = SimpleNamespace(search=SimpleNamespace(concurrency=concurrency))
        self._runtime = SimpleNamespace(config=config, gateway=None, emit=print)

    def pay(self):
        if not self.money:
            raise BudgetExhaustedError("episodes")
        self.money -= 1

    def run(self):
        """Race those that have not ended, and return where each was stopped and how many runs it made."""
        asyncio.run(self._run())
        return [(racer.stopped_at, len(racer.done)) for racer in self.racers]

    async def _run(self):
        members = [racer for racer in self.racers if not racer.has_ended]
        batch = Batch(self._runtime, members, [len(racer.done) for racer in self.racers if racer.has_ended])

        async def run_one(racer):
            try:
                stop = await Waves(racer, racer, batch, racer).run(None)
            except BudgetExhaustedError as error:
                batch.call_off(error)
                return
            racer.stopped_at = len(stop.deciding_runs) if stop else None
            racer.has_ended = True
            batch.leave(racer)

        async with asyncio.timeout(30):
            await asyncio.gather(*map(run_one, members))


@pytest.mark.unit
@pytest.mark.parametrize(("slots", "size"), [(1, 1), (9, 1), (16, 3), (64, 12)])
def test_a_batch_has_no_more_candidates_than_it_takes_to_fill_the_slots(slots, size):
    assert batch_size(slots) == size


@pytest.mark.unit
@pytest.mark.parametrize(
    ("checkpoint", "slots", "racers", "end"),
    [(12, 16, 3, 15), (12, 16, 2, 18), (12, 16, 1, 26), (12, 1, 1, 12), (30, 16, 2, 34), (12, 2, 3, 12)],
)
def test_a_wave_goes_past_its_checkpoint_only_to_fill_its_share_of_the_slots(checkpoint, slots, racers, end):
    assert wave_end(10, checkpoint, slots, racers) == end


@pytest.mark.unit
@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        ((8, 10, 6), [(8, 10), (10, 10), (6, 10)]),
        ((10, None, 12), [(10, 10), (None, RUNS), (12, 18)]),
        ((25, 6, 14), [(25, 34), (6, 10), (14, 18)]),
    ],
)
def test_timing_changes_neither_the_stops_nor_the_runs(stops, expected):
    assert all(ScriptedRace(*stops, seed=seed).run() == expected for seed in range(10))


@pytest.mark.unit
@pytest.mark.parametrize("concurrency", [1, 7, 64, 1024])
def test_concurrency_does_not_change_the_stops(concurrency):
    ends = ScriptedRace(25, None, 8, concurrency=concurrency).run()
    assert [stopped_at for stopped_at, _ in ends] == [25, None, 8]


@pytest.mark.unit
def test_a_batch_that_was_interrupted_anywhere_goes_on_to_the_same_runs():
    for money in range(52):
        race = ScriptedRace(25, 6, 14, seed=money, money=money)
        race.run()
        race.money = 1000
        assert race.run() == [(25, 34), (6, 10), (14, 18)]


@pytest.mark.unit
@pytest.mark.parametrize("status", ["evaluated", "raced_out"])
def test_a_stopped_candidate_is_shown_without_metrics_or_an_interval(project, status, monkeypatch):
    monkeypatch.setattr(behaviour, "input_preview", lambda archive, run: "")  # scripted runs have no traces
    study = ScriptedStudy(project)
    candidate = study.add("p", score=[0, 1] * 10, metrics={"f1": 0.5}, status=status)
    summary = summarise_candidate(study.archive, candidate)
    change = behaviour.compare_behaviour(study.archive, study.seed, candidate).score
    is_whole = status == "evaluated"
    assert (summary.score is not None, bool(summary.metrics), change.low is not None) == (is_whole,) * 3


def test_no_finding_is_claimed_from_the_runs_of_a_stopped_candidate(project, monkeypatch):
    monkeypatch.setattr(behaviour, "input_preview", lambda archive, run: "")
    study = ScriptedStudy(project)
    stopped = study.add("p", score=[0] * 10, status="raced_out")
    summary = behaviour_summary(behaviour.compare_behaviour(study.archive, study.seed, stopped), "seed")
    assert summary.startswith("Compared with seed")


def resume(study, *statuses, drafts, **limits):
    """Return the races that a search starts if one iteration's first drafts were admitted, and have these statuses."""
    archive = study.archive
    races = []

    def admit(draft, iteration, status="pending"):
        candidate = study.add(draft.name, status=status).model_copy(update={"iteration": iteration})
        archive.record(candidate)
        return candidate

    async def race(candidates, finished):
        races.append(("".join(names(candidates)), "".join(names(finished))))

    proposed = [Draft(name=name, tree="", origin="command", parents=[], hypothesis="") for name in drafts]
    archive.record(Iteration(number=1, study=archive.study.id, proposer="command", drafts=proposed, files_read=[]))
    for draft, status in zip(proposed, statuses, strict=False):
        admit(draft, 1, status)

    budget = study.budget(**limits)
    costs = CostEstimator(archive, study.data, budget, parallel_episodes=16)
    chooser = FinalistChooser(archive, study.data, study.config)
    planner = BudgetPlanner(archive, study.data, budget, study.config.search, costs, chooser)
    scorer = SimpleNamespace(batch_size=3, race=race, may_race=lambda each: archive.status(each) == "pending")
    conditions = StopConditions(archive, budget, study.config)
    batches = BatchScorer(archive, planner, SimpleNamespace(admit=admit), scorer, conditions, print)
    asyncio.run(batches.finish_interrupted())
    return races


@pytest.mark.unit
@pytest.mark.parametrize(
    ("statuses", "limits", "races"),
    [
        (["pending", "raced_out", "pending"], {}, [("ac", "b")]),
        (["pending"], {}, [("abc", "")]),
        (["pending"], {"candidates": 2}, [("ab", "")]),
        (["pending"], {"episodes": 150}, [("a", "")]),
        (["invalid", "raced_out", "raced_out", "pending"], {}, [("de", "")]),
    ],
)
def test_a_resumed_search_restores_the_batch_within_its_limits(project, statuses, limits, races):
    assert resume(ScriptedStudy(project), *statuses, drafts="abcde", **limits) == races


def asking(prompt, calls=1, answer="reply"):
    call = f"reply = self.ctx.model({prompt!r} + episode.input, max_tokens=8).text"
    return harness(*[call] * calls, f"return {answer}")


@pytest.fixture
def server(project, serve):
    """A model that is always right, in a project whose seed ignores its reply. `most_at_once` counts its calls."""

    def answer(asked):
        server.most_at_once = max(server.most_at_once, server.running + 1)
        return asked.prompt.split()[-1]

    server = serve(answer, delay=0.02, strict=False)
    server.most_at_once = 0
    project.write("harness/harness.py", asking("s ", answer="'red'"))
    project.configure(model=server.settings(), task={"sizes": {"search": 20, "heldout": 8}})
    return server


def propose_all(project, **sources):
    script = "\n".join(f"propose({name!r}, {source!r})" for name, source in sources.items())
    project.configure(proposer=proposing(script) | {"proposals": len(sources)})


@pytest.mark.slow
def test_siblings_share_the_slots_the_progress_line_and_the_price_of_a_request(project, server, monkeypatch):
    propose_all(project, a=asking("x "), b=asking("x ") + "# The same requests.", c=asking("x "), d=asking("y "))
    project.configure(search={"concurrency": 20})
    events = []
    monkeypatch.setattr(ProgressDisplay, "__call__", lambda display, event: events.append(event))
    metaharness.Project(project.root).search(candidates=4, heldout=False)

    statuses = project.rows("SELECT name, status FROM candidates WHERE iteration = 1 ORDER BY id")
    assert statuses == [("a", "evaluated"), ("b", "evaluated"), ("c", "duplicate"), ("d", "evaluated")]
    assert len(server.asked) == 3 * 20 and server.most_at_once <= 20
    assert project.value("SELECT sum(input_tokens) FROM spend") == server.input_tokens
    shared = [event for event in events if isinstance(event, Activity) and event.label == "c001 a, c002 b, c004 d"]
    assert {(event.total, event.score) for event in shared} == {(60, None)}


@pytest.mark.slow
def test_a_budget_that_cannot_finish_a_batch_finishes_its_first_and_tests_it(project, server):
    project.run("search", "--candidates", 0)
    limit = 12 * (server.input_tokens + server.output_tokens)  # each proposal costs 4 times what the seed did
    propose_all(project, a=asking("a ", calls=4), b=asking("b ", calls=4), c=asking("c ", calls=4))
    project.run("search", "--candidates", 3, "--tokens", limit)

    statuses = project.rows("SELECT status FROM candidates WHERE iteration = 1 ORDER BY id")
    assert statuses == [("evaluated",), ("pending",), ("pending",)]
    assert project.value("SELECT count(*) FROM episodes WHERE split = 'heldout'", "--unseal") == 2 * 8
    assert server.input_tokens + server.output_tokens <= limit
