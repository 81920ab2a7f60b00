"""The paired tests, their intervals, and the sample sizes that they need."""

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_rel

from metaharness.core.records import Scale
from metaharness.promotion.statistics import compare, is_cheaper, smallest_gain, spread, units_needed

pytestmark = pytest.mark.unit


def binary(wins, losses, ties, alpha=0.025):
    return compare("c", [[(1, 0)]] * wins + [[(0, 1)]] * losses + [[(1, 1)]] * ties, Scale(), alpha)


@pytest.mark.parametrize(
    ("wins", "losses", "verdict"),
    [(20, 5, "promoted"), (6, 0, "promoted"), (5, 0, "inconclusive"), (2, 15, "rejected")],
)
def test_binary_scores_get_the_exact_mcnemar_test(wins, losses, verdict):
    found = binary(wins, losses, 100 - wins - losses)
    assert (found.verdict, found.basis, found.n) == (verdict, "mcnemar", 100)
    assert found.p == pytest.approx(binomtest(wins, wins + losses, alternative="greater").pvalue)


def test_the_interval_agrees_with_the_verdict():
    for wins in range(0, 31):
        for losses in range(0, 31 - wins, 3):
            found = binary(wins, losses, 30 - wins - losses)
            assert -1 <= found.low <= found.delta <= found.high <= 1
            assert (found.low > 0, found.high < 0) == (found.verdict == "promoted", found.verdict == "rejected")


def test_looks_and_finalists_share_the_error_rate():
    assert binary(6, 0, 50, 0.025).verdict == "promoted"
    assert binary(6, 0, 50, 0.025 / 3).verdict == "inconclusive"


def test_unavailable_episodes_count_against_any_claim():
    wins = [[(1, 0)]] * 8
    assert compare("c", wins, Scale(), 0.025).verdict == "promoted"
    for missing in ((None, 1), (0, None)):
        found = compare("c", wins + [[missing]] * 3, Scale(), 0.025)
        assert (found.verdict, found.delta) == ("inconclusive", 1)


def test_copies_of_one_unit_are_one_observation():
    assert compare("c", [[(1, 0)] * 100] * 3, Scale(), 0.025).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng: [[pair] for pair in zip(rng.random(60) < 0.7, rng.random(60) < 0.55, strict=True)], 0.15),
        (lambda rng: [[(0.51 if u < 0.98 else 0.01, 0.5)] for u in rng.random(50)], 0),
        (lambda rng: [[pair] for pair in zip(rng.beta(4, 1, 40), rng.random(40), strict=True)], 0.3),
    ],
    ids=["binary", "skewed", "continuous"],
)
def test_intervals_cover_the_truth(draw, truth):
    rng = np.random.default_rng(0)
    found = [compare("c", [[(float(a), float(b))] for ((a, b),) in draw(rng)], Scale(), 0.025) for _ in range(600)]
    assert np.mean([verdict.low <= truth <= verdict.high for verdict in found]) >= 0.93
    promoted = np.mean([verdict.verdict == "promoted" for verdict in found])
    assert promoted > 0.2 if truth else promoted <= 0.025


@pytest.mark.parametrize(("losses", "claim"), [(0, "no worse"), (10, None)])
def test_no_worse_is_claimed_only_if_the_interval_is_within_the_margin(losses, claim):
    units = [[(0, 1)]] * losses + [[(1, 1)]] * (200 - losses)
    found = compare("c", units, Scale(), 0.025, margin=0.05)
    assert found.claim == claim and (found.low > -0.05) == (claim is not None)


def test_a_saving_must_show_on_many_units():
    assert is_cheaper([(50, 100)] * 40, 0.025)
    assert not is_cheaper([(50, 100)] * 3, 0.025)
    assert not is_cheaper([(0, 0)] * 40, 0.025)
    assert not is_cheaper([(100, 50)] * 40, 0.025)


def test_the_spread_is_that_of_the_units_that_have_both_scores():
    assert spread([[(1, 0)], [(0, 1)], [(None, 1)], [(1, 0), (0, 1)]]) == pytest.approx(2 / 3)


@pytest.mark.parametrize("basis", ["mcnemar", "betting", "approximate"])
def test_a_smaller_effect_more_noise_or_a_stricter_test_needs_more_units(basis):
    usual = units_needed(0.1, 0.3, basis, 0.025)
    assert units_needed(0.05, 0.3, basis, 0.025) > 3 * usual
    assert units_needed(0.1, 0.6, basis, 0.025) > usual
    assert units_needed(0.1, 0.3, basis, 0.005) > usual


def test_too_few_units_can_show_no_gain():
    assert smallest_gain(3, 1 / 3, "mcnemar", 0.025) is None


def test_lower_can_be_better():
    found = compare("c", [[(2.0, 7.0)]] * 30, Scale(low=0, high=10, direction="min", failure=10), 0.025)
    assert (found.verdict, found.delta) == ("promoted", -5) and found.low <= -5 < found.high < 0


def test_scores_with_no_bound_get_the_t_test_and_say_so():
    ours, theirs = np.random.default_rng(0).normal([[11], [10]], 1, (2, 30))
    found = compare("c", [[pair] for pair in zip(ours, theirs, strict=True)], Scale(high=None), 0.025)
    expected = ttest_rel(ours, theirs)
    assert (found.basis, found.p) == ("approximate", pytest.approx(expected.pvalue / 2))
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize("basis", ["mcnemar", "betting"])
def test_the_smallest_detectable_gain_is_detected_four_times_in_five(basis):
    gain, rng, trials = smallest_gain(200, 1 / 3, basis, 0.025 / 3), np.random.default_rng(0), 1 + (basis == "betting")
    differing = 1 / 3 + gain**2
    chances = [(differing + gain) / 2, (differing - gain) / 2, 1 - differing]
    runs = (rng.choice([(1.0, 0.0), (0.0, 1.0), (1.0, 1.0)], 200, p=chances).tolist() for _ in range(300))
    found = [compare("c", [[tuple(pair)] * trials for pair in run], Scale(), 0.025 / 3) for run in runs]
    assert {verdict.basis for verdict in found} == {basis}
    assert 0.73 <= np.mean([verdict.verdict == "promoted" for verdict in found]) <= 0.9


@pytest.mark.parametrize("pair", [(1, 0), (0, 1)])
def test_a_weighted_interval_stays_in_the_range(pair):
    found = compare("c", [[pair]] * 20, Scale(), 0.025, weights=[[10 / 6]] * 6 + [[10 / 14]] * 14)
    assert -1 <= found.low < found.high <= 1 and found.delta in (found.low, found.high)
