"""Says when a finalist can no longer win its look, so that its remaining held-out episodes need not be paid for.

A finalist is stopped only if the best possible score on every remaining run would still not promote it. So stopping
never changes who is promoted. Nothing here reads or writes anything.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from metaharness.archive.trials import combine_trials
from metaharness.core.records import Look, Result, Scale, Verdict
from metaharness.promotion.error_budget import allowance_of
from metaharness.promotion.pairing import PairedRuns

_FEWEST_UNITS = 30  # with fewer there is little to save
_CHECKED_TENTHS = range(2, 9)  # of the units; a later stop would save too little to give up the finalist's score
CHECKPOINTS = len(_CHECKED_TENTHS)

Stored = Mapping[tuple[str, int], Result]  # a finalist's held-out results so far, by episode and trial


def first_episodes(look: Look, units: int) -> set[str]:
    """Return the episodes of the look's first `units` independent units."""
    by_unit = defaultdict(list)
    for episode, unit in look.units.items():
        by_unit[unit].append(episode)
    return {episode for episodes in list(by_unit.values())[:units] for episode in episodes}


@dataclass(frozen=True)
class EarlyStop:
    """The rule for one look. `incumbent` has the incumbent's result of every run, and `scale` is the task's."""

    look: Look
    incumbent: Sequence[Result]
    scale: Scale

    @property
    def checkpoints(self) -> list[int]:
        """The numbers of units after which a finalist is checked. A score with no bound has no best case to check."""
        units = len(set(self.look.units.values()))
        has_every_score = all(result.score is not None for result in self.incumbent)
        if units < _FEWEST_UNITS or self.scale.span is None or not has_every_score:
            return []
        return [units * tenths // 10 for tenths in _CHECKED_TENTHS]

    def may_stop(self, stored: Stored, units: int) -> bool:
        """Return whether the finalist will stop after `units` units if the runs that it lacks until then go badly."""
        worst = self.scale.low if self.scale.direction == "max" else self.scale.high
        return self._stops(stored, units, worst)

    def stops(self, stored: Stored, units: int) -> bool:
        """Return whether the finalist stops after `units` units: it is not ahead so far, and can no longer win."""
        return self._stops(stored, units, None)

    def _stops(self, stored: Stored, units: int, score_if_missing: float | None) -> bool:
        counted = first_episodes(self.look, units)
        so_far = []
        best_case = []
        for theirs in self.incumbent:
            score = self.scale.best
            if theirs.episode in counted:
                ours = stored.get((theirs.episode, theirs.trial))
                score = score_if_missing if ours is None or ours.score is None else ours.score
                if score is None:
                    return False  # an unavailable run may yet get any score
            best_case.append(theirs.model_copy(update={"score": score}))
            so_far.append(best_case[-1] if theirs.episode in counted else theirs)
        if self._compare(best_case).claim is not None:
            return False
        return self.scale.with_pass_rate(self.look.pass_rate).combined.sign * self._compare(so_far).delta <= 0

    def _compare(self, ours: Sequence[Result]) -> Verdict:
        from metaharness.promotion import statistics  # NumPy and SciPy are slow to load

        look = self.look
        scale = self.scale.with_pass_rate(look.pass_rate)
        paired = PairedRuns.of(combine_trials(ours, scale), combine_trials(self.incumbent, scale))
        alpha = allowance_of(look).alpha(len(look.finalists), look.rule)
        return statistics.compare("", paired.scores, scale.combined, alpha, look.rule.margin, paired.weights(scale))
