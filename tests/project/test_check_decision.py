"""The decision that `check` makes, on made-up results."""

import random
from types import SimpleNamespace

import pytest

from metaharness.core.records import Cost, Result, Rule, Scale
from metaharness.report.builders import behaviour, check
from metaharness.report.types import CheckVerdict


def results(scores, **fields):
    common = {"study": "s", "candidate": "c", "tree": "t", "dataset": "d", "split": "search", "trial": 0}
    return {
        (f"e{n}", 0): Result(
            episode=f"e{n}", group_id=f"e{n}", score=score, status="unavailable" if score is None else "ok", **common
        ).model_copy(update=fields)
        for n, score in enumerate(scores)
    }


@pytest.fixture
def decide(monkeypatch):
    monkeypatch.setattr(behaviour, "input_preview", lambda archive, run: "")

    def decide(old, new, scale=None, **rule):
        study = SimpleNamespace(search_episodes=list(old), trials=1)
        archive = SimpleNamespace(scale=scale or Scale(), study=study)
        return check.decide(archive, Rule(**rule), old, new)

    return decide


@pytest.mark.parametrize("binary", [True, False])
def test_the_false_alarm_rate_is_within_its_level(decide, binary):
    """Two harnesses that are equally good, and whose scores are independent samples. The level is 2.5%."""
    rng, checks = random.Random(0), 600 if binary else 150

    def sample(chances):
        return results([float(rng.random() < p) if binary else rng.betavariate(2 * p, 2 - 2 * p) for p in chances])

    def alarms(loss, count):
        found = 0
        for _ in range(count):
            chances = [rng.uniform(0.5, 0.9) for _ in range(50)]
            found += decide(sample(chances), sample([p - loss for p in chances])).verdict == CheckVerdict.WORSE
        return found / count

    assert alarms(0, checks) <= 0.025
    assert alarms(0.4, 30) > 0.8


def test_six_episodes_broken_are_the_fewest_that_fail(decide):
    verdicts = [decide(results([1] * 50), results([0] * lost + [1] * (50 - lost))).verdict for lost in (5, 6)]
    assert verdicts == [CheckVerdict.NOT_SHOWN_WORSE, CheckVerdict.WORSE]


def test_lower_can_be_better(decide):
    scale = Scale(direction="min", failure=1)
    assert decide(results([0] * 20), results([1] * 20), scale).verdict == CheckVerdict.WORSE
    assert decide(results([1] * 20), results([0] * 20), scale).verdict == CheckVerdict.NOT_SHOWN_WORSE


def test_unavailable_runs_are_left_out_up_to_a_limit(decide):
    few = decide(results([1] * 20), results([None] * 2 + [1] * 18))
    assert few.verdict == CheckVerdict.NOT_SHOWN_WORSE and few.behaviour.runs == 18
    assert decide(results([None] + [1] * 19), results([0] * 18 + [None] * 2)).verdict == CheckVerdict.UNAVAILABLE


def test_a_guard_is_broken_only_by_a_rise(decide):
    def broken(name, limit, old, new):
        decision = decide(results([1] * 20, **old), results([1] * 20, **new), guards={name: limit})
        return decision.verdict == CheckVerdict.BREAKS_GUARD, len(decision.inherited_guards)

    cheap, expensive = {"cost": Cost(input_tokens=50)}, {"cost": Cost(input_tokens=200)}
    assert broken("tokens", 100, cheap, expensive) == (True, 0)
    assert broken("tokens", 100, expensive, expensive) == (False, 1)
    assert broken("seconds", "1x", {"seconds": 2}, {"seconds": 2.05}) == (False, 1)
    assert broken("seconds", "1.5x", {"seconds": 0.01}, {"seconds": 0.05}) == (False, 1)
    assert broken("seconds", "1.5x", {"seconds": 0.01}, {"seconds": 0.5}) == (True, 0)
    assert broken("usd", 1, {"cost": Cost(usd=None)}, {"cost": Cost(usd=None)}) == (True, 0)
