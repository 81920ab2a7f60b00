"""Several searches side by side: the best search score at equal numbers of evaluations, and at equal spend."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from metaharness.archive.store import Archive
from metaharness.core import amounts
from metaharness.core.amounts import show_score
from metaharness.core.records import Cost
from metaharness.report.views import Grid, Row

_STEPS = 4


class _Point(NamedTuple):
    candidate: str
    evaluations: int
    usd: float | None
    tokens: int
    best: float


def curve(archive: Archive) -> list[_Point]:
    """A point for each candidate that ran. Its proposer is paid for first, and held-out is left out."""
    unpaid = [iteration for iteration in archive.iterations if iteration.study == archive.study.id]
    paid = sum((charge.cost for charge in archive.charges() if charge.role in ("proposer", "smoke")), Cost())
    count = len(archive.iterations) or 1
    # Before format 3 an iteration's own cost was not kept.
    usual = Cost(input_tokens=paid.tokens // count, usd=None if paid.usd is None else paid.usd / count)
    spent, best, sign, points = Cost(), -math.inf, archive.scale.sign, list[_Point]()
    # A candidate that was carried into the study is older than its seed, and was scored after it.
    first = next((candidate for candidate in archive.in_study() if candidate.origin == "seed"), None)
    for candidate in sorted(archive.in_study(), key=lambda candidate: candidate != first):
        while unpaid and unpaid[0].number <= (candidate.iteration or 0):
            spent += unpaid.pop(0).cost or usual
        totals = archive.totals(candidate)
        runs = totals.episodes - totals.unavailable
        spent += Cost(input_tokens=round(totals.tokens * runs), usd=totals.usd and totals.usd * runs)
        spent += archive.setup_cost(candidate)
        if archive.status(candidate) == "raced_out" and points:
            points.append(_Point(candidate.id, len(points) + 1, spent.usd, spent.tokens, sign * best))
        elif archive.status(candidate) == "evaluated":
            best = best if archive.memorised(candidate) and points else max(best, archive.rank_score(totals))
            points.append(_Point(candidate.id, len(points) + 1, spent.usd, spent.tokens, sign * best))
    return points


def _search(name: str, archive: Archive) -> Row:
    iterations = [iteration for iteration in archive.iterations if iteration.study == archive.study.id]
    promoted = archive.promoted
    look = next((look for look in reversed(archive.looks) if promoted and promoted.id in look.totals), None)
    return {
        "project": name,
        "proposer": ", ".join(dict.fromkeys(iteration.proposer for iteration in iterations)),
        "evidence": ", ".join(dict.fromkeys(iteration.evidence for iteration in iterations)),
        "promoted": promoted and promoted.name,
        "heldout_score": look.totals[promoted.id].score if look and promoted else None,
        "curve": [point._asdict() for point in curve(archive)],
    }


def _at_equal(searches: list[Row], measure: str) -> list[Row]:
    """Up to where the shortest search ends. A search that has not finished its seed by a step has no score there."""
    end = min((search["curve"][-1][measure] or 0) if search["curve"] else 0 for search in searches)
    steps = [end * (step / _STEPS) for step in range(1, _STEPS + 1)] if end else []
    rows: list[Row] = []
    for step in dict.fromkeys(step if measure == "usd" else math.ceil(step) for step in steps):
        reached = ([point["best"] for point in search["curve"] if point[measure] <= step] for search in searches)
        rows.append({measure: step, "best": [scores[-1] if scores else None for scores in reached]})
    return [row for row in rows if any(best is not None for best in row["best"])]


def compare(archives: Mapping[str, Archive]) -> Row:
    searches, studies = [_search(*pair) for pair in archives.items()], [a.study for a in archives.values()]
    unlike = [part for part in studies[0].parts if len({study.parts.get(part) for study in studies}) > 1]
    unlike += ["search episodes"] * (len({tuple(study.search_episodes) for study in studies}) > 1)
    notes = [f"These searches differ in their {', '.join(unlike)}, so their scores are not like for like."] * bool(
        unlike
    )
    notes.append(
        "A best search score is partly luck, and so is one search. Only held-out scores are free of selection."
    )
    return {
        "searches": searches,
        **{f"by_{measure}": _at_equal(searches, measure) for measure in ("evaluations", "usd", "tokens")},
        "notes": notes,
    }


def grids(comparison: Row) -> list[tuple[str, Grid]]:
    searches, rows = comparison["searches"], []
    for search in searches:
        points: list[Row] = search["curve"] or [{}]
        first, last = points[0], points[-1]
        scores = map(show_score, (first.get("best"), last.get("best"), search["heldout_score"]))
        spent = [str(last.get("evaluations", 0)), amounts.show_dollars(last.get("usd", 0))]
        rows.append(
            [search["project"], search["proposer"], search["evidence"], *spent, *scores, search["promoted"] or ""]
        )
    headings = ["project", "proposer", "evidence", "evaluations", "cost", "seed", "best", "held-out", "promoted"]
    found = [("", (headings, rows))]
    for measure in ("evaluations", "usd" if comparison["by_usd"] else "tokens"):
        shown = amounts.show_dollars if measure == "usd" else "{:,}".format
        if steps := [[shown(row[measure]), *map(show_score, row["best"])] for row in comparison[f"by_{measure}"]]:
            found.append(
                (f"The best search score, by {measure}:", ([measure, *(s["project"] for s in searches)], steps))
            )
    return found
