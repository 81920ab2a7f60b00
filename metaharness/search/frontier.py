"""The Pareto set over the project's objectives."""

import math
import operator
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from metaharness.archive.store import Archive
from metaharness.core.config import MEASURES, Config
from metaharness.core.errors import UserError, suggest
from metaharness.core.records import Candidate, Split, Totals

K = TypeVar("K")


def _goodness(archive: Archive, totals: dict[str, Totals], objective: str, split: Split) -> dict[str, float]:
    """Each candidate's standing on one objective. Higher is better, and what was not measured is worst."""
    if objective == "score":
        return {name: archive.rank_score(found) for name, found in totals.items()}
    direction, _, metric = objective.partition(":")
    if not metric:
        costs = {name: getattr(found, objective) for name, found in totals.items()}
        return {name: -math.inf if cost is None else -cost for name, cost in costs.items()}
    # A failed episode has no metrics. It takes the worst value seen, or crashing would improve the mean.
    sign = 1 if direction == "max" else -1
    values = {
        name: [sign * value for value in archive.metric(archive.candidates[name], split, metric)] for name in totals
    }
    worst = min((value for found in values.values() for value in found), default=0)
    return {
        name: fmean(found + [worst] * (totals[name].failed + totals[name].unavailable)) if found else -math.inf
        for name, found in values.items()
    }


def objectives_of(config: Config) -> list[str]:
    """With the cost by which a candidate can be promoted, if there is one."""
    return [*config.search.objectives, *([] if config.promotion.margin is None else [config.promotion.cost])]


def check_objectives(totals: Totals, objectives: Sequence[str]) -> None:
    for objective in objectives:
        metric = objective.partition(":")[2]
        if metric and metric not in totals.metrics:
            fix = suggest(metric, totals.metrics) or f"Use {', '.join(MEASURES)}, or have the grader return it."
            raise UserError(f"the objective {objective!r} under [search] is not a metric of this task", fix)


def undominated(points: Mapping[K, tuple[float, ...]]) -> list[K]:
    front: list[tuple[float, ...]] = []
    for point in sorted(set(points.values()), reverse=True):  # whatever beats a point comes before it
        if not any(all(map(operator.ge, other, point)) for other in front):
            front.append(point)
    return [name for name, point in points.items() if point in front]


def frontier(
    archive: Archive, objectives: Sequence[str], among: Sequence[Candidate] | None = None, split: Split = "search"
) -> list[Candidate]:
    """The evaluated candidates that no other equals or beats on every objective; best score first."""
    totals = {c.id: archive.totals(c, split) for c in (archive.in_study("evaluated") if among is None else among)}
    columns = [_goodness(archive, totals, objective, split) for objective in objectives]
    points = {name: tuple(column[name] for column in columns) for name in totals}
    names = undominated(points)
    names.sort(key=lambda name: (-archive.rank_score(totals[name]), totals[name].tokens))
    return [archive.candidates[name] for name in names]
