import numpy as np
import pytest
from scipy.stats import binomtest

from metaharness.promotion.statistics import compare, level


def binary(wins, losses, ties, alpha=0.025):
    return compare("c", [[(1, 0)]] * wins + [[(0, 1)]] * losses + [[(1, 1)]] * ties, (0, 1), alpha)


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
    assert sum(level(look, 3) * 3 for look in range(1, 60)) == pytest.approx(0.05)
    assert binary(6, 0, 50, level(1, 1)).verdict == "promoted"
    assert binary(6, 0, 50, level(1, 3)).verdict == "inconclusive"


def test_unavailable_episodes_count_against_any_claim():
    wins = [[(1, 0)]] * 8
    assert compare("c", wins, (0, 1), 0.025).verdict == "promoted"
    for missing in ((None, 1), (0, None)):
        found = compare("c", wins + [[missing]] * 3, (0, 1), 0.025)
        assert (found.verdict, found.delta) == ("inconclusive", 1)


def test_copies_of_one_unit_are_one_observation():
    assert compare("c", [[(1, 0)] * 100] * 3, (0, 1), 0.025).verdict == "inconclusive"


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
    found = [compare("c", [[(float(a), float(b))] for ((a, b),) in draw(rng)], (0, 1), 0.025) for _ in range(600)]
    assert np.mean([verdict.low <= truth <= verdict.high for verdict in found]) >= 0.93
    promoted = np.mean([verdict.verdict == "promoted" for verdict in found])
    assert promoted > 0.2 if truth else promoted <= 0.025
