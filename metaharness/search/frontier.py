"""The Pareto set over the project's objectives, and the finalists taken from it."""

import math
import operator
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from metaharness.archive.store import Archive
from metaharness.config import MEASURES, Config
from metaharness.errors import UserError, suggest
from metaharness.promotion.guards import broken_guards, is_thrifty
from metaharness.promotion.heldout import incumbent
from metaharness.records import Candidate, Rule, Split, Totals

K = TypeVar("K")


def _goodness(archive: Archive, totals: dict[str, Totals], objective: str, split: Split) -> dict[str, float]:
    """Each candidate's standing on one objective. Higher is better, and what was not measured is worst."""
    if objective == "score":
        return {name: archive.merit(found) for name, found in totals.items()}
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
    totals = {c.id: archive.totals(c, split) for c in (archive.enrolled("evaluated") if among is None else among)}
    columns = [_goodness(archive, totals, objective, split) for objective in objectives]
    points = {name: tuple(column[name] for column in columns) for name in totals}
    names = undominated(points)
    names.sort(key=lambda name: (-archive.merit(totals[name]), totals[name].tokens))
    return [archive.candidates[name] for name in names]


def obstacle(archive: Archive, config: Config, candidate: Candidate) -> str:
    """Why a candidate is passed over as a finalist, if it is. It must not crowd out those that can be promoted."""
    return _obstacle(archive, config.promotion.rule, incumbent(archive), candidate)


def _obstacle(archive: Archive, rule: Rule, holder: Candidate, candidate: Candidate) -> str:
    if candidate.id == holder.id:
        return ""
    if memorised := archive.memorised(candidate):
        return f"it has memorised episodes: {memorised}"
    broken = rule.guards and broken_guards(rule, archive.totals(candidate), archive.totals(holder))
    return f"on search it breaks a guard: {broken}" if broken else ""


def _eligible(archive: Archive, config: Config) -> list[Candidate]:
    rule, holder = config.promotion.rule, incumbent(archive)
    return [candidate for candidate in archive.enrolled("evaluated") if not _obstacle(archive, rule, holder, candidate)]


def shortlist(archive: Archive, config: Config) -> list[Candidate]:
    """Those that meet the selection split: the incumbent, the would-be finalists, and the best on search."""
    holder = incumbent(archive)
    ranked = sorted(_eligible(archive, config), key=lambda candidate: -archive.merit(archive.totals(candidate)))
    others = {c.id: c for c in (*_top(archive, config, ranked, "search"), *ranked) if c != holder}
    return [holder, *list(others.values())[: config.search.shortlist]]


def _judged(archive: Archive) -> set[str]:
    """An inconclusive verdict stands only until the held-out episodes change."""
    return {
        verdict.candidate
        for look in archive.looks
        for verdict in look.verdicts
        if verdict.verdict != "inconclusive" or look.episodes == archive.study.heldout_runs
    }


def _top(archive: Archive, config: Config, among: Sequence[Candidate], split: Split) -> list[Candidate]:
    """Those already judged keep their places, or repeating the command would work down the whole frontier."""
    holder, judged = incumbent(archive), _judged(archive)
    front = frontier(archive, objectives_of(config), among, split)
    return [c for c in front if c != holder or c.id in judged][: config.search.finalists]


def finalists(archive: Archive, config: Config, split: Split = "search") -> list[Candidate]:
    """The frontier's top candidates that have no verdict yet, and do not trail the incumbent on `split`."""
    rule, judged, bar = config.promotion.rule, _judged(archive), archive.totals(incumbent(archive), split)

    def keeps_up(totals: Totals) -> bool:
        allowance = (rule.margin or 0) * is_thrifty(rule, totals, bar)
        return archive.merit(totals) >= archive.merit(bar) - allowance

    among = _eligible(archive, config) if split == "search" else shortlist(archive, config)
    top = _top(archive, config, among, split)
    return [c for c in top if c.id not in judged and keeps_up(archive.totals(c, split))]
