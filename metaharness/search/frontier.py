"""The Pareto set over the project's objectives, and the finalists taken from it."""

from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.config import MEASURES, SearchConfig
from metaharness.errors import UserError, suggest
from metaharness.promotion.heldout import incumbent
from metaharness.records import Candidate, Totals


def _goodness(totals: Totals, objective: str) -> float:
    """Higher is better. What was not measured is worst."""
    direction, _, metric = objective.partition(":")
    if metric:
        value = totals.metrics.get(metric)
    else:
        direction, value = (MEASURES[objective], totals.floor if objective == "score" else getattr(totals, objective))
    return float("-inf") if value is None else value if direction == "max" else -value


def check_objectives(totals: Totals, objectives: Sequence[str]) -> None:
    for objective in objectives:
        metric = objective.partition(":")[2]
        if metric and metric not in totals.metrics:
            fix = suggest(metric, totals.metrics) or f"Use {', '.join(MEASURES)}, or have the grader return it."
            raise UserError(f"the objective {objective!r} under [search] is not a metric of this task", fix)


def frontier(archive: Archive, objectives: Sequence[str]) -> list[Candidate]:
    """The evaluated candidates that no other equals or beats on every objective; best score first."""
    totals = {candidate.id: archive.totals(candidate) for candidate in archive.enrolled("evaluated")}
    points = {name: [_goodness(found, objective) for objective in objectives] for name, found in totals.items()}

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
