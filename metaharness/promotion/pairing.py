"""Pairs two harnesses' results on the same runs, and groups them into independent units."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from metaharness.archive.totals import run_weights
from metaharness.archive.trials import combine_trials
from metaharness.core.records import Result, Scale, Verdict

_CONTROL_ALPHA = 0.025  # each interval on its own holds with 95%; no more is needed, as a control promotes nothing


@dataclass(frozen=True)
class PairedRuns:
    """Each unit holds the pairs (ours, theirs) for all trials of an episode, or of a group of related episodes."""

    units: list[list[tuple[Result, Result]]]

    @classmethod
    def of(cls, ours: Sequence[Result], theirs: Sequence[Result]) -> "PairedRuns":
        """Pair two lists of results, which must have the same runs in the same order."""
        units = defaultdict(list)
        for our_run, their_run in zip(ours, theirs, strict=True):
            units[our_run.group_id].append((our_run, their_run))
        return cls(list(units.values()))

    @property
    def scores(self) -> list[list[tuple[float | None, float | None]]]:
        """The pairs of scores in each unit. The score of an unavailable run is None."""
        return [[(ours.score, theirs.score) for ours, theirs in unit] for unit in self.units]

    def weights(self, scale: Scale) -> Sequence[Sequence[float]] | None:
        """Return the weight of each pair if there are several datasets, so that each dataset counts the same."""
        return run_weights([[ours for ours, _ in unit] for unit in self.units], scale)

    @property
    def pair_count(self) -> int:
        return sum(len(unit) for unit in self.units)

    @property
    def episode_count(self) -> int:
        return len({ours.episode for unit in self.units for ours, _ in unit})

    @property
    def unavailable_count(self) -> int:
        """The number of pairs in which either run has no score."""
        return sum(None in pair for unit in self.scores for pair in unit)

    def costs(self, measure: str) -> list[tuple[float, float]]:
        """Return each unit's total cost for us and for them, in "tokens", "usd" or "seconds".

        Only the pairs that have both scores count.
        """

        def cost_of(result: Result) -> float:
            if measure == "seconds":
                return result.seconds
            return getattr(result.cost, measure) or 0

        totals = []
        for unit in self.units:
            scored = [(ours, theirs) for ours, theirs in unit if ours.score is not None and theirs.score is not None]
            totals.append((sum(cost_of(ours) for ours, _ in scored), sum(cost_of(theirs) for _, theirs in scored)))
        return totals


def compare_runs(ours: Sequence[Result], theirs: Sequence[Result], scale: Scale) -> Verdict:
    """Compare a candidate's runs with those of a control or a baseline, with a 95% interval."""
    from metaharness.promotion import statistics  # NumPy and SciPy are slow to load

    paired = PairedRuns.of(combine_trials(ours, scale), combine_trials(theirs, scale))
    weights = paired.weights(scale)
    return statistics.compare(ours[0].candidate, paired.scores, scale.combined, _CONTROL_ALPHA, weights=weights)
