"""The Pareto set over the project's objectives, and the finalists taken from it."""

import math
from collections.abc import Sequence
from statistics import fmean

from metaharness.archive.store import Archive
from metaharness.config import MEASURES, SearchConfig
from metaharness.errors import UserError, suggest
from metaharness.promotion.heldout import incumbent
from metaharness.records import Candidate, Totals


def _goodness(archive: Archive, totals: dict[str, Totals], objective: str) -> dict[str, float]:
    """Each candidate's standing on one objective. Higher is better, and what was not measured is worst."""
    direction, _, metric = objective.partition(":")
    sign = 1 if (direction if metric else MEASURES[objective]) == "max" else -1
    if not metric:
        measured = {
            name: getattr(found, "floor" if objective == "score" else objective) for name, found in totals.items()
        }
        return {name: -math.inf if value is None else sign * value for name, value in measured.items()}
    # A failed episode has no metrics. It takes the worst value seen, or crashing would improve the mean.
    results = {name: archive.results(archive.candidates[name], "search").values() for name in totals}
    values = {name: [sign * r.metrics[metric] for r in found if metric in r.metrics] for name, found in results.items()}
    worst = min((value for found in values.values() for value in found), default=0)
    return {
        name: fmean(found + [worst] * (totals[name].failed + totals[name].unavailable)) if found else -math.inf
        for name, found in values.items()
    }


def check_objectives(totals: Totals, objectives: Sequence[str]) -> None:
    for objective in objectives:
        metric = objective.partition(":")[2]
        if metric and metric not in totals.metrics:
            fix = suggest(metric, totals.metrics) or f"Use {', '.join(MEASURES)}, or have the grader return it."
            raise UserError(f"the objective {objective!r} under [search] is not a metric of this task", fix)


def frontier(archive: Archive, objectives: Sequence[str]) -> list[Candidate]:
    """The evaluated candidates that no other equals or beats on every objective; best score first."""
    totals = {candidate.id: archive.totals(candidate) for candidate in archive.enrolled("evaluated")}
    columns = [_goodness(archive, totals, objective) for objective in objectives]
    points = {name: [column[name] for column in columns] for name in totals}

    def dominated(point: list[float]) -> bool:
        return any(
            other != point and all(a >= b for a, b in zip(other, point, strict=True)) for other in points.values()
        )

    names = [name for name, point in points.items() if not dominated(point)]
    names.sort(key=lambda name: (-totals[name].floor, totals[name].tokens))
    return [archive.candidates[name] for name in names]


def finalists(archive: Archive, config: SearchConfig) -> list[Candidate]:
    """The frontier's top candidates that have no verdict yet, and do not trail the incumbent on search."""
    holder = incumbent(archive)
    judged = {verdict.candidate for look in archive.looks for verdict in look.verdicts}
    # Those already judged keep their places, or repeating the command would work down the whole frontier.
    top = [c for c in frontier(archive, config.objectives) if c != holder or c.id in judged][: config.finalists]
    bar = archive.totals(holder).floor
    return [c for c in top if c.id not in judged and archive.totals(c).floor >= bar]
