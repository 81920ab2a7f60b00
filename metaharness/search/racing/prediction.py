"""Predicts how a candidate will finish, from its first runs and from what earlier candidates scored on each episode.

The search episodes are a fixed set, so only the runs that are still to come are uncertain. Every score here is signed
so that higher is better.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist, fmean

# With little evidence, each estimate leans on a prior. These say how many observations each prior is worth.
_EPISODE_VARIANCE_PRIOR = 3  # that an episode varies as much as the average one
_POOLED_VARIANCE_PRIOR = 0.25  # for each episode: that candidates differ as much as episodes do
_SHIFT_PRIOR = 2  # that a candidate scores as expected
_NOISE_PRIOR = 5  # that a candidate strays from what is expected as much as the earlier ones did

_FEWEST_GROUPS = 5  # independent observations that `largest_plausible_mean` needs
_STANDARD_ERRORS = 2


class History:
    """The scores that earlier candidates got on each episode. Every episode must have at least one."""

    def __init__(self, scores: Mapping[str, Sequence[float]]) -> None:
        self.means = {episode: fmean(values) for episode, values in scores.items()}
        self._counts = {episode: len(values) for episode, values in scores.items()}
        self._squares = {episode: len(values) * variance(values) for episode, values in scores.items()}

    def variances(self, spread: float) -> dict[str, float]:
        """Return the variance of a new candidate's score on each episode. `spread` is that between episodes."""
        prior_weight = _POOLED_VARIANCE_PRIOR * len(self._counts)
        degrees_of_freedom = sum(count - 1 for count in self._counts.values())
        pooled = (sum(self._squares.values()) + prior_weight * spread) / (degrees_of_freedom + prior_weight)
        prior = _EPISODE_VARIANCE_PRIOR
        return {
            episode: (self._squares[episode] + prior * pooled) / (count - 1 + prior)
            for episode, count in self._counts.items()
        }

    def most_telling_first(self, episodes: Iterable[str], leader: Mapping[str, float]) -> list[str]:
        """Sort the episodes by how far a new candidate is likely to score from the leader. Ties keep their order."""
        variances = self.variances(variance(list(leader.values())))

        def squared_distance(episode: str) -> float:
            return variances[episode] + (self.means[episode] - leader[episode]) ** 2

        distances = {episode: squared_distance(episode) for episode in episodes}
        largest = max(distances.values()) or 1
        return sorted(distances, key=lambda episode: -round(distances[episode] / largest, 9))


def variance(values: Sequence[float]) -> float:
    """Return the population variance. `statistics.pvariance` is exact, and too slow to call at every checkpoint."""
    mean = fmean(values)
    return fmean([(value - mean) ** 2 for value in values])


def predict_mean(seen: Sequence[float], expected: Sequence[float], variances: Sequence[float]) -> NormalDist:
    """Predict the mean of a series of which only the first values are `seen`.

    `expected` and `variances` cover the whole series. A candidate is taken to be shifted from what is expected, on each
    run in proportion to its variance: a better harness gains most where results are disputed. This is the ratio
    estimator of survey sampling, with a prior.
    """
    count = len(seen)
    surprises = [value - expectation for value, expectation in zip(seen, expected, strict=False)]
    evidence = sum(variances[:count]) + _SHIFT_PRIOR * fmean(variances)
    shift = sum(surprises) / evidence

    squares = sum(surprise**2 / spread for surprise, spread in zip(surprises, variances, strict=False))
    noise = (squares - shift * sum(surprises) + _NOISE_PRIOR) / (count + _NOISE_PRIOR)

    to_come = sum(variances[count:])
    total = sum(seen) + sum(expected[count:]) + shift * to_come
    deviation = math.sqrt(noise * (to_come + to_come**2 / evidence))
    return NormalDist(total, deviation) / len(expected)


def expected_gain(lead: NormalDist) -> float:
    """Return the mean of a lead in which falling behind counts as 0. This is known as the expected improvement."""
    if not lead.stdev:
        return max(lead.mean, 0)
    return lead.mean * (1 - lead.cdf(0)) + lead.variance * lead.pdf(0)


def largest_plausible_mean(values: Iterable[tuple[str, float]]) -> float:
    """Return an upper confidence bound on the mean. Each value comes with its group, and a group is one observation."""
    by_group = defaultdict(list)
    for group, value in values:
        by_group[group].append(value)
    groups = list(by_group.values())
    if len(groups) < _FEWEST_GROUPS:
        return math.inf

    mean = fmean(value for group in groups for value in group)
    mean_size = fmean(len(group) for group in groups)
    squares = sum((sum(group) - mean * len(group)) ** 2 for group in groups) / mean_size**2
    standard_error = math.sqrt(squares / (len(groups) * (len(groups) - 1)))
    return round(mean + _STANDARD_ERRORS * standard_error, 12)  # rounded, so that an exact tie gives exactly 0
