"""Paired comparison of a candidate with the incumbent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf, log, sqrt
from statistics import NormalDist, fmean, pvariance, stdev

import numpy as np
from scipy.special import bdtrc, stdtr, stdtrit

from metaharness.core.records import Basis, Verdict
from metaharness.core.scale import Scale

POWER = 0.8
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 0.99])
_GOOD_STAKES = 2.5  # about so many of them lie near the best one

# One independent unit's scores, as (candidate, incumbent) for each episode and trial. None is unavailable.
Unit = Sequence[tuple[float | None, float | None]]
Weights = Sequence[Sequence[float]] | None  # of each unit's runs, where datasets are to weigh the same


@dataclass(frozen=True)
class _Bound:
    """A one-sided test of "no better", and the lower confidence bound that goes with it."""

    p: float
    low: float


def _lowest_plausible(implausible: Callable[[float], bool], high: float) -> float:
    low = -1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if implausible(middle) else (low, middle)
    return low


def _z(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - max(alpha, 1e-15))


def _mcnemar(differences: list[float], alpha: float) -> _Bound:
    """The exact test, with Tango's score bound, which is widened to 0 where the exact test does not reject."""
    n, wins, losses, z = len(differences), differences.count(1), differences.count(-1), _z(alpha)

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
        return float(np.logaddexp.reduce(np.log1p(np.outer(_STAKES, returns)).sum(axis=1)) - np.log(len(_STAKES)))

    low = _lowest_plausible(lambda mean: mean > -1 and log_wealth(mean) >= -np.log(alpha), fmean(differences))
    return _Bound(float(np.exp(-max(0, log_wealth(0)))), low)


def _student(differences: list[float], alpha: float) -> _Bound:
    """The t-test. With no bound on a score, no test holds at every sample size."""
    n, mean = len(differences), fmean(differences)
    error = stdev(differences) / sqrt(n)
    p = float(stdtr(n - 1, -mean / error)) if error else 0.5**n if mean > 0 else 1.0
    low = mean + float(stdtrit(n - 1, alpha)) * error
    return _Bound(p, low if p <= alpha else min(low, 0.0))


_TESTS = {"mcnemar": _mcnemar, "betting": _betting, "approximate": _student}


def basis_of(units: Sequence[Unit], scale: Scale) -> Basis:
    if scale.span is None:
        return "approximate"
    binary = all(len(unit) == 1 and set(unit[0]) <= {scale.low, scale.high, None} for unit in units)
    return "mcnemar" if binary else "betting"


def _seen(units: Sequence[Unit], weights: Weights) -> list[tuple[float, float]]:
    """Each unit's mean difference on the runs that have both scores, and its weight."""
    found = []
    for place, unit in enumerate(units):
        shares = weights[place] if weights else [1.0] * len(unit)
        runs = [(a - b, share) for (a, b), share in zip(unit, shares, strict=True) if a is not None and b is not None]
        if runs:
            found.append((fmean([gap for gap, _ in runs], [share for _, share in runs]), sum(shares) if weights else 1))
    return found or [(0.0, 1.0)]


def compare(
    candidate: str,
    units: Sequence[Unit],
    scale: Scale,
    alpha: float,
    margin: float | None = None,
    weights: Weights = None,
) -> Verdict:
    """The verdict by scores alone. `claim` is "no worse" where only that is shown, by `margin`.

    Each end of the interval takes the unavailable episodes in the way least kind to its claim. Weighted
    differences do not share one mean, and the bet holds for the mean of their means, by the inequality of means.
    """
    basis, span = basis_of(units, scale), scale.span or 1
    if weights:
        basis, span = "betting" if scale.span else basis, span * max(map(sum, weights))
    worst, best = scale.failure, scale.failure if scale.best is None else scale.best

    def gains(ours: float, theirs: float) -> list[float]:
        pairs = ([(ours if a is None else a) - (theirs if b is None else b) for a, b in unit] for unit in units)
        if weights:
            return [scale.sign * float(np.dot(*both)) / span for both in zip(pairs, weights, strict=True)]
        return [scale.sign * fmean(unit) / span for unit in pairs]

    better = _TESTS[basis](gains(worst, best), alpha)
    worse = _TESTS[basis](list(map(float.__neg__, gains(best, worst))), alpha)
    least = better.low
    if margin is not None and basis == "mcnemar" and better.p > alpha:  # Tango's bound is not exact
        least = min(least, _betting(gains(worst, best), alpha).low)
    seen = _seen(units, weights)
    low, high = sorted((scale.sign * least * span + 0.0, -scale.sign * worse.low * span + 0.0))
    if weights and scale.span:  # a weighted difference has a wider range than their mean
        low, high = max(low, -scale.span), min(high, scale.span)
    within = margin is not None and least * span > -margin
    return Verdict(
        candidate=candidate,
        verdict="promoted" if better.p <= alpha else "rejected" if worse.p <= alpha else "inconclusive",
        claim="better" if better.p <= alpha else "no worse" if within else None,
        delta=fmean([gap for gap, _ in seen], [weight for _, weight in seen]),
        low=low,
        high=high,
        p=better.p,
        n=len(units),
        alpha=alpha,
        basis=basis,
    )


def is_cheaper(costs: Sequence[tuple[float, float]], alpha: float) -> bool:
    """Costs have no bound, so the bet is on each unit's difference as a share of its sum."""
    return _betting([(b - a) / (a + b) if a + b else 0.0 for a, b in costs], alpha).p <= alpha


def spread(units: Sequence[Unit], weights: Weights = None) -> float:
    """The variance of a unit's difference."""
    return pvariance([gap * weight for gap, weight in _seen(units, weights)])


def units_needed(effect: float, variance: float, basis: Basis, alpha: float) -> int:
    """To show a difference of `effect` with POWER, by a normal approximation. Both are in shares of the range."""
    z_power, deviation, second = NormalDist().inv_cdf(POWER), sqrt(variance), variance + effect**2
    if basis != "betting":
        exactness = 1.5 / effect if basis == "mcnemar" else 2
        return ceil(((_z(alpha) * sqrt(second) + z_power * deviation) / effect) ** 2 + exactness)
    goal, fewest = log(len(_STAKES) / _GOOD_STAKES / alpha), inf
    for stake in (*_STAKES, min(_STAKES[0], effect / second)):
        if (growth := stake * effect - stake**2 * second / 2) > 0:  # of the logarithm of the wealth, for each unit
            noise = z_power * stake * deviation
            fewest = min(fewest, ((noise + sqrt(noise**2 + 4 * growth * goal)) / (2 * growth)) ** 2)
    return ceil(fewest)


def smallest_gain(units: int, variance: float, basis: Basis, alpha: float) -> float | None:
    """The least difference that so many units show with POWER. None if they are too few for any."""
    shares = (step / 1000 for step in range(1, 1001))
    # A difference near the whole range leaves no room to vary.
    return next((e for e in shares if units_needed(e, min(variance, 1 - e * e), basis, alpha) <= units), None)
