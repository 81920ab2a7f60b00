"""Paired comparison of a candidate with the incumbent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean

import numpy as np
from scipy.special import bdtrc, logsumexp

from metaharness.records import Verdict

FALSE_PROMOTION_RATE = 0.05
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 0.99])

# One independent unit's scores, as (candidate, incumbent) for each episode and trial. None is unavailable.
Unit = Sequence[tuple[float | None, float | None]]


@dataclass(frozen=True)
class _Bound:
    """A one-sided test of "no better", and the lower confidence bound that goes with it."""

    p: float
    low: float


def level(look: int, finalists: int) -> float:
    """The looks' shares sum to the whole rate, however many are taken. Finalists split a share evenly."""
    return FALSE_PROMOTION_RATE * 0.5**look / finalists


def _lowest_plausible(implausible: Callable[[float], bool], high: float) -> float:
    low = -1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if implausible(middle) else (low, middle)
    return low


def _mcnemar(differences: list[float], alpha: float) -> _Bound:
    """The exact test, with Tango's score bound, which is widened to 0 where the exact test does not reject."""
    n, wins, losses = len(differences), differences.count(1), differences.count(-1)
    z = NormalDist().inv_cdf(1 - max(alpha, 1e-15))

    def implausible(delta: float) -> bool:
        b = (2 * n - wins + losses) * delta - wins - losses
        loss_rate = (sqrt(max(0, b * b + 8 * n * losses * delta * (1 - delta))) - b) / (4 * n)
        return wins - losses - n * delta > z * sqrt(max(0, n * (2 * loss_rate + delta * (1 - delta))))

    p = float(bdtrc(wins - 1, wins + losses, 0.5)) if wins else 1.0
    low = _lowest_plausible(implausible, (wins - losses) / n)
    return _Bound(p, low if p <= alpha else min(low, 0.0))


def _betting(differences: list[float], alpha: float) -> _Bound:
    """Bet a fixed share of one's wealth on each difference exceeding the supposed mean.

    If that mean is true the expected wealth stays 1, so by Markov's inequality it reaches 1/alpha with
    probability at most alpha: at any sample size, however skewed the differences.
    """
    values = np.array(differences)

    def log_wealth(mean: float) -> float:
        returns = (values - mean) / (1 + mean)  # never below -1
        return float(logsumexp(np.log1p(np.outer(_STAKES, returns)).sum(axis=1)) - np.log(len(_STAKES)))

    low = _lowest_plausible(lambda mean: mean > -1 and log_wealth(mean) >= -np.log(alpha), fmean(differences))
    return _Bound(float(np.exp(-max(0, log_wealth(0)))), low)


def compare(candidate: str, units: Sequence[Unit], score_range: tuple[float, float], alpha: float) -> Verdict:
    """Each end of the interval takes the unavailable episodes in the way least kind to its claim."""
    worst, best = score_range
    span = best - worst

    def differences(ours: float, theirs: float) -> list[float]:
        return [
            fmean((ours if a is None else a) - (theirs if b is None else b) for a, b in unit) / span for unit in units
        ]

    binary = all(len(unit) == 1 and set(unit[0]) <= {worst, best, None} for unit in units)
    test = _mcnemar if binary else _betting
    better = test(differences(worst, best), alpha)
    worse = test([-difference for difference in differences(best, worst)], alpha)
    seen = ([a - b for a, b in unit if a is not None and b is not None] for unit in units)
    return Verdict(
        candidate=candidate,
        verdict="promoted" if better.p <= alpha else "rejected" if worse.p <= alpha else "inconclusive",
        delta=fmean([fmean(unit) for unit in seen if unit] or [0.0]),
        low=better.low * span,
        high=-worse.low * span + 0.0,
        p=better.p,
        n=len(units),
        alpha=alpha,
        basis="mcnemar" if binary else "betting",
    )
