"""The time left is believable or absent."""

import asyncio
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import ScriptedStudy

from metaharness.search.forecast import CostEstimator
from metaharness.search.meter import ProgressMeter, Usage, estimate_search_seconds

pytestmark = pytest.mark.unit

HOUR = 3600


def after(seconds, candidates, *, heldout_seconds=0, time_budget_left=None, **shares):
    """Return the estimate for a new project that has used these shares of its limits."""
    start = Usage(0, 0, dict.fromkeys(shares, 0))
    return estimate_search_seconds(start, Usage(seconds, candidates, shares), heldout_seconds, time_budget_left)


@pytest.mark.parametrize("candidates", [0, 1, 2])
def test_there_is_no_estimate_before_three_candidates(candidates):
    assert after(60, candidates, usd=0.5, time_budget_left=110 * HOUR) is None


def test_there_is_no_estimate_while_no_limit_comes_nearer():
    assert after(60, 5, usd=0) is None


def test_the_estimate_follows_the_pace_and_adds_the_heldout_stage():
    assert after(60, 3, usd=0.25, heldout_seconds=30) == 180 + 30


def test_the_limit_that_is_reached_first_decides():
    assert after(60, 3, usd=0.25, tokens=0.5) == 60
    assert after(60, 3, usd=0.25, time_budget_left=45) == 45
    assert after(60, 3, usd=0.25, time_budget_left=110 * HOUR) == 180


def test_a_distant_limit_is_not_extrapolated_to():
    assert after(60, 3, usd=0.001) is None
    assert after(60, 3, usd=0.001, time_budget_left=110 * HOUR) is None


def test_a_time_limit_on_its_own_is_the_time_left():
    assert after(1, 0, time_budget_left=HOUR) == HOUR


def test_a_resumed_search_measures_only_its_own_pace():
    start = Usage(10 * HOUR, 40, {"usd": 0.5})
    assert estimate_search_seconds(start, Usage(10 * HOUR + 60, 42, {"usd": 0.75}), 0, None) is None
    assert estimate_search_seconds(start, Usage(10 * HOUR + 60, 43, {"usd": 0.75}), 0, None) == 60


@given(
    seconds=st.floats(0, 1e6),
    candidates=st.integers(0, 100),
    share=st.floats(0, 2),
    heldout_seconds=st.floats(0, 1e6),
    time_budget_left=st.none() | st.floats(0, 1e6),
)
def test_an_estimate_is_never_absurd(seconds, candidates, share, heldout_seconds, time_budget_left):
    left = after(seconds, candidates, usd=share, heldout_seconds=heldout_seconds, time_budget_left=time_budget_left)
    if left is not None:
        assert 0 <= left <= 20 * seconds
        assert time_budget_left is None or left <= time_budget_left


class Meter:
    """A meter on a scripted study, with 4 episodes running at once."""

    def __init__(self, study, **limits):
        budget = study.budget(**limits)
        costs = CostEstimator(study.archive, study.data, budget, parallel_episodes=4)
        self._events = []
        rule = study.config.promotion.rule
        self.stages = ProgressMeter(study.archive, study.data, budget, rule, costs, self._events.append)

    def seconds_left(self, stage=None):
        """Return the time left that the meter reports next, within the stage if one is given."""

        async def report_once():
            async with self.stages.running():
                await asyncio.sleep(0)

        with stage or nullcontext():
            asyncio.run(report_once())
        return self._events.pop().seconds_left


def test_there_is_no_time_left_before_the_loop_or_after_it(project):
    """So none is shown while the seed is scored, or with a command's last lines."""
    meter = Meter(ScriptedStudy(project), time="1h")
    assert meter.seconds_left() is None
    assert meter.seconds_left(meter.stages.searching()) == pytest.approx(HOUR, abs=60)
    assert meter.seconds_left() is None


def test_a_candidate_that_is_still_pending_is_no_evidence_of_the_pace(project):
    study = ScriptedStudy(project)
    meter = Meter(study, candidates=8)
    with meter.stages.searching():
        for status in ("evaluated", "invalid", "pending"):
            study.add("try", status=status)
        assert meter.seconds_left() is None
        study.add("try")
        assert meter.seconds_left() > 0


def test_a_look_has_a_time_left_only_while_it_is_open(project):
    study = ScriptedStudy(project)
    finalist = study.add("slow", score=1, seconds=8)
    meter = Meter(study, candidates=1)
    assert meter.seconds_left(meter.stages.testing()) is None
    study.open_look(finalist)
    study.give_results(finalist, "heldout", [1] * 10)
    assert meter.seconds_left(meter.stages.testing()) == 30 * 8 / 4
    study.take_look(finalist, 1)
    assert meter.seconds_left(meter.stages.testing()) is None
