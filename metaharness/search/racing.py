"""Stops a candidate that cannot plausibly reach the frontier. It decides on whole prefixes of one shared order."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from metaharness.archive.totals import total
from metaharness.core.amounts import show_score
from metaharness.core.records import Candidate, Result
from metaharness.evaluation.bench import Setting
from metaharness.promotion.guards import broken_guards
from metaharness.search.frontier import frontier, objectives_of

_Z = 1.8  # standard errors; evals/racing.py measures what this saves and what it loses
_FIRST, _LEAST_STEP, _LEAST_UNITS = 20, 10, 10


def checkpoints(runs: int, units: Sequence[tuple[str, str]] = ()) -> list[int]:
    """`units` has each run's dataset and unit, in order. A check waits until it has enough of every dataset."""
    step, first = max(_LEAST_STEP, runs // 10), _FIRST
    seen: dict[str, set[str]] = defaultdict(set)
    for count, (dataset, unit) in enumerate(units, 1):
        if len(seen[dataset]) < _LEAST_UNITS and unit not in seen[dataset]:
            seen[dataset].add(unit)
            first = max(first, count)
    return [count for count in range(step, runs - step // 2, step) if count >= first]


def _reach(ours: Sequence[Result], theirs: Sequence[Result], value: Callable[[Result], float | None]) -> float:
    """The most by which we may plausibly lead. Runs of one episode or group are one observation."""
    units = defaultdict(list)
    for one, other in zip(ours, theirs, strict=True):
        if (a := value(one)) is not None and (b := value(other)) is not None:
            units[one.group_id].append(a - b)
    if len(units) < _LEAST_UNITS:
        return math.inf
    mean, size = fmean(lead for leads in units.values() for lead in leads), fmean(map(len, units.values()))
    squares = sum((sum(leads) - mean * len(leads)) ** 2 for leads in units.values()) / size**2
    return round(mean + _Z * math.sqrt(squares / (len(units) * (len(units) - 1))), 12)


def _measure(objective: str, sign: int, weights: Mapping[str, float]) -> Callable[[Result], float | None]:
    """Higher is better."""
    direction, _, metric = objective.partition(":")
    sign = sign if objective == "score" else 1 if direction == "max" else -1

    def value(result: Result) -> float | None:
        own = {"score": result.score, "seconds": result.seconds, "tokens": result.cost.tokens, "usd": result.cost.usd}
        found = result.metrics.get(metric) if metric else own[objective]
        weight = weights[result.dataset] if weights and objective == "score" else 1
        return None if found is None else sign * found * weight

    return value


def is_beaten(
    ours: Sequence[Result],
    theirs: Sequence[Result],
    objectives: Sequence[str],
    sign: int,
    weights: Mapping[str, float] = {},
) -> bool:
    """Whether we are clearly behind on score, or else on the first objective, and may lead on none.

    A tie so far is evidence of a tie only in cost, and a run that is unavailable is no evidence at all.
    `weights` are those of a score on each dataset.
    """
    if any(result.score is None for result in (*ours, *theirs)):
        return False
    first, *others = sorted(objectives, key=lambda objective: objective != "score")
    reach = ((name, _reach(ours, theirs, _measure(name, sign, weights))) for name in (first, *others))
    return next(reach)[1] < 0 and all(lead < 0 or (lead == 0 and name in ("tokens", "usd")) for name, lead in reach)


class Race:
    """One candidate's. Nothing sealed has a say, since a proposer reads how it ends."""

    def __init__(self, setting: Setting, candidate: Candidate) -> None:
        archive, config = setting.archive, setting.config
        self._archive, self._candidate = archive, candidate
        self._order = [(item.id, trial) for item, trial in setting.runs("search")]
        self._objectives = objectives_of(config)
        self._weights = {name: 1 / len(part.items["search"]) for name, part in setting.splits.parts.items()}
        rule, bar = config.promotion.rule, archive.totals(archive.find("seed"))
        promotable = [
            other
            for other in archive.in_study("evaluated")
            if not archive.memorised(other, sealed=False)
            and not (rule.guards and broken_guards(rule, archive.totals(other), bar))
        ]
        self._rivals = frontier(archive, self._objectives, promotable)
        units = [(item.dataset, item.unit) for item, _ in setting.runs("search")] if len(self._weights) > 1 else []
        self.checkpoints = checkpoints(len(self._order), units) if self._rivals else []

    def verdict(self, count: int) -> str:
        """Why the candidate stops after its first `count` runs, if it does."""
        ours = self._prefix(self._candidate, count)
        for rival in self._rivals:
            if is_beaten(
                ours, theirs := self._prefix(rival, count), self._objectives, self._archive.scale.sign, self._weights
            ):
                mine, other = (total(side, self._archive.scale).score for side in (ours, theirs))
                scores = f"{show_score(mine)} against {show_score(other)} for {rival.id} ({rival.name})"
                return f"stopped after {count} of {len(self._order)} runs, at {scores}"
        return ""

    def _prefix(self, candidate: Candidate, count: int) -> list[Result]:
        found = self._archive.results(candidate, "search")
        return [found[run] for run in self._order[:count]]
