"""Paired tests of a candidate against the incumbent, and the sample sizes that they need.

The observations are independent *units*: an episode with all its trials, or a group of related episodes. The test
depends on the scores:

- Pass or fail, one run to a unit: the exact McNemar test.
- Any other bounded score: a betting test, which is valid at any sample size.
- A score with no bound: Student's t-test, which is only approximate.

Inside this module a difference is a share of the score's range, and is positive when the candidate is better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf, log, sqrt
from statistics import NormalDist, fmean, pvariance, stdev
from typing import Literal

import numpy as np
from scipy.special import bdtrc, stdtr, stdtrit

from metaharness.core.records import Basis, Scale, Verdict

POWER = 0.8  # the chance of showing a real difference that the sample sizes aim for
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 0.99])  # the betting test averages over these
_GOOD_STAKES = 2.5  # about this many of the stakes lie near the best one
_BISECTION_STEPS = 50

# One unit's scores, as (candidate, incumbent) for each episode and trial. The score of an unavailable run is None.
Unit = Sequence[tuple[float | None, float | None]]
# The weight of each run in each unit, where several datasets are to count the same.
Weights = Sequence[Sequence[float]] | None


@dataclass(frozen=True)
class _TestResult:
    """The p-value of a one-sided test of "no better", and the lower confidence bound that goes with it."""

    p: float
    low: float


def compare(
    candidate: str,
    units: Sequence[Unit],
    scale: Scale,
    alpha: float,
    margin: float | None = None,
    weights: Weights = None,
) -> Verdict:
    """Return the verdict by the scores alone. Its claim is "no worse" if only that is shown, within `margin`.

    Each end of the interval fills in the unavailable runs in the way that is least kind to its claim.
    """
    basis = _choose_test(units, scale)
    span = scale.span or 1
    if weights:
        # Weighted differences do not share one mean. By the inequality of arithmetic and geometric means, the betting
        # test still holds for the mean of their means.
        span *= max(sum(unit_weights) for unit_weights in weights)
        if scale.span:
            basis = "betting"

    worst = scale.failure
    best = scale.failure if scale.best is None else scale.best
    pessimistic = [scale.sign * difference / span for difference in _differences(units, weights, worst, best)]
    optimistic = [scale.sign * difference / span for difference in _differences(units, weights, best, worst)]
    better = _TESTS[basis](pessimistic, alpha)
    worse = _TESTS[basis]([-difference for difference in optimistic], alpha)

    least_gain = better.low
    if margin is not None and basis == "mcnemar" and better.p > alpha:
        least_gain = min(least_gain, _betting_test(pessimistic, alpha).low)  # Tango's bound alone is not exact

    # Adding 0.0 turns a negative zero into a plain one.
    low, high = sorted((scale.sign * least_gain * span + 0.0, -scale.sign * worse.low * span + 0.0))
    if weights and scale.span:  # a weighted difference has a wider range than the mean can have
        low = max(low, -scale.span)
        high = min(high, scale.span)

    verdict: Literal["promoted", "rejected", "inconclusive"]
    claim: Literal["better", "no worse"] | None = None
    if better.p <= alpha:
        verdict = "promoted"
        claim = "better"
    else:
        verdict = "rejected" if worse.p <= alpha else "inconclusive"
        if margin is not None and least_gain * span > -margin:
            claim = "no worse"

    observed = _observed_differences(units, weights)
    return Verdict(
        candidate=candidate,
        verdict=verdict,
        claim=claim,
        delta=fmean([difference for difference, _ in observed], [weight for _, weight in observed]),
        low=low,
        high=high,
        p=better.p,
        n=len(units),
        alpha=alpha,
        basis=basis,
    )


def is_cheaper(costs: Sequence[tuple[float, float]], alpha: float) -> bool:
    """Return whether the candidate is shown to be cheaper, given each unit's cost as (candidate, incumbent).

    Costs have no bound, so the test is on each unit's saving as a share of the two costs together.
    """
    savings = [(theirs - ours) / (ours + theirs) if ours + theirs else 0.0 for ours, theirs in costs]
    return _betting_test(savings, alpha).p <= alpha


def _choose_test(units: Sequence[Unit], scale: Scale) -> Basis:
    if scale.span is None:
        return "approximate"
    pass_or_fail = {scale.low, scale.high, None}
    is_binary = all(len(unit) == 1 and set(unit[0]) <= pass_or_fail for unit in units)
    return "mcnemar" if is_binary else "betting"


def _differences(units: Sequence[Unit], weights: Weights, our_default: float, their_default: float) -> list[float]:
    """Return each unit's difference in score. The two defaults stand in for the scores of unavailable runs."""
    differences = []
    for position, unit in enumerate(units):
        per_run = []
        for ours, theirs in unit:
            our_score = our_default if ours is None else ours
            their_score = their_default if theirs is None else theirs
            per_run.append(our_score - their_score)
        differences.append(float(np.dot(per_run, weights[position])) if weights else fmean(per_run))
    return differences


def _observed_differences(units: Sequence[Unit], weights: Weights) -> list[tuple[float, float]]:
    """Return each unit's mean difference over the runs that have both scores, with the unit's weight."""
    observed = []
    for position, unit in enumerate(units):
        run_weights = weights[position] if weights else [1.0] * len(unit)
        differences = []
        used_weights = []
        for (ours, theirs), weight in zip(unit, run_weights, strict=True):
            if ours is not None and theirs is not None:
                differences.append(ours - theirs)
                used_weights.append(weight)
        if differences:
            unit_weight = sum(run_weights) if weights else 1
            observed.append((fmean(differences, used_weights), unit_weight))
    return observed or [(0.0, 1.0)]


# The three tests.


def _mcnemar_test(differences: list[float], alpha: float) -> _TestResult:
    """Run the exact test, with Tango's score bound. The bound is widened to 0 where the exact test does not reject."""
    n = len(differences)
    wins = differences.count(1)
    losses = differences.count(-1)
    z = _normal_quantile(alpha)

    def is_implausibly_low(delta: float) -> bool:
        # The likeliest rate of losses, if the true difference were `delta`, is a root of a quadratic.
        linear_term = (2 * n - wins + losses) * delta - wins - losses
        discriminant = linear_term * linear_term + 8 * n * losses * delta * (1 - delta)
        loss_rate = (sqrt(max(0, discriminant)) - linear_term) / (4 * n)
        variance = n * (2 * loss_rate + delta * (1 - delta))
        return wins - losses - n * delta > z * sqrt(max(0, variance))

    p = float(bdtrc(wins - 1, wins + losses, 0.5)) if wins else 1.0
    low = _lowest_plausible(is_implausibly_low, (wins - losses) / n)
    return _TestResult(p, low if p <= alpha else min(low, 0.0))


def _betting_test(differences: list[float], alpha: float) -> _TestResult:
    """Bet a fixed share of one's wealth on each difference exceeding the supposed mean.

    If that mean is true, the expected wealth stays 1. By Markov's inequality it then reaches 1/alpha with a probability
    of at most alpha, at any sample size and however skewed the differences are.
    """
    values = np.array(differences)

    def log_wealth(mean: float) -> float:
        returns = (values - mean) / (1 + mean)  # never below -1
        by_stake = np.log1p(np.outer(_STAKES, returns)).sum(axis=1)
        return float(np.logaddexp.reduce(by_stake) - np.log(len(_STAKES)))

    def is_implausibly_low(mean: float) -> bool:
        return mean > -1 and bool(log_wealth(mean) >= -np.log(alpha))

    p = float(np.exp(-max(0, log_wealth(0))))
    return _TestResult(p, _lowest_plausible(is_implausibly_low, fmean(differences)))


def _t_test(differences: list[float], alpha: float) -> _TestResult:
    """Run Student's t-test. With no bound on the score, no test is valid at every sample size."""
    n = len(differences)
    mean = fmean(differences)
    standard_error = stdev(differences) / sqrt(n)
    if standard_error:
        p = float(stdtr(n - 1, -mean / standard_error))
    elif mean > 0:  # all the differences are equal, so this is a sign test
        p = 0.5**n
    else:
        p = 1.0
    low = mean + float(stdtrit(n - 1, alpha)) * standard_error
    return _TestResult(p, low if p <= alpha else min(low, 0.0))


_TESTS = {"mcnemar": _mcnemar_test, "betting": _betting_test, "approximate": _t_test}


def _lowest_plausible(is_implausibly_low: Callable[[float], bool], high: float) -> float:
    """Return the lower confidence bound, found by bisection between -1 and `high`."""
    low = -1.0
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if is_implausibly_low(middle):
            low = middle
        else:
            high = middle
    return low


def _normal_quantile(alpha: float) -> float:
    """Return the value that a standard normal variable exceeds with probability `alpha`."""
    return NormalDist().inv_cdf(1 - max(alpha, 1e-15))


# Sample sizes.


def spread(units: Sequence[Unit], weights: Weights = None) -> float:
    """Return the variance of a unit's difference, in the score's own units."""
    return pvariance([difference * weight for difference, weight in _observed_differences(units, weights)])


def units_needed(effect: float, variance: float, basis: Basis, alpha: float) -> int:
    """Return how many units show a difference of `effect` with probability POWER, by a normal approximation.

    `effect` and `variance` are in shares of the score's range.
    """
    z_power = NormalDist().inv_cdf(POWER)
    deviation = sqrt(variance)
    second_moment = variance + effect**2
    if basis != "betting":
        approximate = ((_normal_quantile(alpha) * sqrt(second_moment) + z_power * deviation) / effect) ** 2
        correction = 1.5 / effect if basis == "mcnemar" else 2  # the real tests need more than the normal one
        return ceil(approximate + correction)

    log_wealth_needed = log(len(_STAKES) / _GOOD_STAKES / alpha)
    fewest = inf
    for stake in (*_STAKES, min(_STAKES[0], effect / second_moment)):
        growth = stake * effect - stake**2 * second_moment / 2  # of the logarithm of the wealth, for each unit
        if growth > 0:
            noise = z_power * stake * deviation
            root = (noise + sqrt(noise**2 + 4 * growth * log_wealth_needed)) / (2 * growth)
            fewest = min(fewest, root**2)
    return ceil(fewest)


def smallest_gain(units: int, variance: float, basis: Basis, alpha: float) -> float | None:
    """Return the smallest difference that this many units show with probability POWER, or None if there is none."""
    for step in range(1, 1001):
        effect = step / 1000
        largest_variance = 1 - effect * effect  # a difference near the whole range leaves no room to vary
        if units_needed(effect, min(variance, largest_variance), basis, alpha) <= units:
            return effect
    return None
