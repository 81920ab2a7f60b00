"""How a look's results become verdicts and a winner."""

import itertools
import re

import pytest
from support.outcomes import has_line_with

from evals import calibration
from metaharness.core.records import Cost, Look, Result, Rule, Scale
from metaharness.promotion.decision import decide

pytestmark = pytest.mark.unit


def runs(scores, tokens=100, **more):
    place = {"study": "", "candidate": "", "tree": "", "dataset": "", "split": "heldout", "trial": 0, "status": "ok"}
    cost = Cost(input_tokens=tokens, usd=None)
    return [Result(**place | more, episode=str(n), group_id=str(n), score=s, cost=cost) for n, s in enumerate(scores)]


def verdict(ours, theirs, number=1, **rule):
    look = Look(number=number, study="", incumbent="old", finalists=["new"], episodes="", rule=Rule(**rule))
    return decide(look, {"new": ours, "old": theirs}, Scale(), {}).verdicts[0]


def look_with(finalists, theirs, memorised=None, **rule):
    """Return the decided look. `finalists` has each finalist's runs by its id."""
    look = Look(number=1, study="", incumbent="old", finalists=list(finalists), episodes="", rule=Rule(**rule))
    return decide(look, finalists | {"old": theirs}, Scale(), memorised or {})


def right(count, of=200, tokens=100):
    return runs([1] * count + [0] * (of - count), tokens)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(130, ("promoted", None)), (102, ("inconclusive", "too_few_episodes")), (70, ("rejected", "worse"))],
)
def test_the_three_verdicts(count, expected):
    found = verdict(right(count), right(100))
    assert (found.verdict, found.cause) == expected


def test_the_winner_is_the_best_of_those_proven_and_then_the_cheapest():
    finalists = {"good": right(150, tokens=10), "best": right(180), "cheap best": right(180, tokens=50)}
    look = look_with(finalists, right(100))
    assert [found.verdict for found in look.verdicts] == ["promoted"] * 3
    assert look.winner == "cheap best"


def test_a_better_finalist_wins_over_one_that_is_only_cheaper():
    finalists = {"cheap": right(100, tokens=50), "cheapest": right(100, tokens=20)}
    assert look_with(finalists, right(100), margin=0.1).winner == "cheapest"
    assert look_with(finalists | {"better": right(150)}, right(100), margin=0.1).winner == "better"


def test_a_gain_that_passes_alone_can_fail_among_several_finalists():
    assert look_with({"a": right(106)}, right(100)).winner == "a"
    assert look_with({"a": right(106), "b": right(100)}, right(100)).winner is None


def test_memorising_blocks_a_gain_and_the_next_best_wins():
    look = look_with({"parrot": right(200), "honest": right(150)}, right(100), memorised={"parrot": "3 inputs"})
    parrot = look.verdicts[0]
    assert (parrot.verdict, parrot.cause, parrot.blocked) == ("rejected", "memorised", True)
    assert look.winner == "honest"


def test_a_memoriser_with_no_gain_is_not_marked_as_blocked():
    """A blocked verdict is the only kind that `promote --override` accepts."""
    (found,) = look_with({"parrot": right(100)}, right(100), memorised={"parrot": "3 inputs"}).verdicts
    assert (found.verdict, found.blocked) == ("inconclusive", False)


@pytest.mark.parametrize(
    ("guards", "fields", "facts"),
    [
        ({"tokens": 150}, {}, ["tokens", 200, 150]),
        ({"tokens": "1.5x"}, {}, ["tokens", 200, 150]),
        ({"seconds": 2}, {"seconds": 3}, ["seconds", 3, 2]),
        ({"error_rate": 0.1}, {"status": "error"}, ["error_rate", 1, "0.1"]),
        ({"usd": 1}, {}, ["usd"]),
        ({"tokens": 150, "seconds": 2}, {"seconds": 3}, ["tokens", "seconds"]),
        ({"seconds": "2x"}, {"seconds": 1}, ["seconds", 1, 0]),
    ],
    ids=["amount", "multiple", "seconds", "errors", "no price", "two at once", "a multiple of nothing"],
)
def test_a_broken_guard_rejects_a_gain_and_is_named(guards, fields, facts):
    found = verdict(runs([1] * 20, 200, **fields), runs([0] * 20), guards=guards)
    assert (found.verdict, found.cause, found.claim) == ("rejected", "guard", None)
    facts_in_order = ".*".join(rf"\b{re.escape(str(fact))}\b" for fact in facts)
    assert re.search(facts_in_order, found.reason)


def test_a_value_at_its_limit_breaks_no_guard():
    found = verdict(runs([1] * 20, 200, seconds=3), runs([0] * 20), guards={"tokens": "2x", "seconds": 3})
    assert (found.verdict, found.reason) == ("promoted", "")


def test_unavailable_runs_do_not_dilute_the_error_rate():
    ours = runs([1] * 90 + [0] * 10 + [None] * 10)
    ours[90:100] = [run.model_copy(update={"status": "error"}) for run in ours[90:100]]
    assert verdict(ours, runs([0] * 110), guards={"error_rate": 0.1}).verdict == "promoted"
    assert verdict(ours, runs([0] * 110), guards={"error_rate": 0.095}).cause == "guard"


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
    found = verdict(ours, theirs)
    assert (found.verdict, found.cause) == ("inconclusive", "unavailable") and has_line_with(found.reason, 20, 100)
    assert verdict(ours, theirs, max_unavailable=0.2).verdict == "promoted"


@pytest.mark.parametrize("win", [1, 0.8])
def test_the_episodes_that_an_inconclusive_verdict_asks_for_do_settle_it(win):
    ours, theirs = [win] * 3 + [0] + [1] * 16, [0] * 3 + [1] + [1] * 16
    found = verdict(runs(ours), runs(theirs))
    assert (found.verdict, found.cause) == ("inconclusive", "too_few_episodes") and f"{found.needed:,}" in found.reason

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
