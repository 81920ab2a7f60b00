"""Builds the curve of a search's best score against its spend, and compares several searches at equal effort."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Literal

from metaharness.archive.findings import memorisation_of
from metaharness.archive.promotions import promoted_candidate
from metaharness.archive.ranking import rank_score
from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Cost, Iteration, Study
from metaharness.core.records.scale import MEAN
from metaharness.report.builders.smoke_runs import smoke_run_notes
from metaharness.report.types import (
    CurvePoint,
    ScoresAtDollars,
    ScoresAtEvaluations,
    ScoresAtTokens,
    SearchComparison,
    SearchSummary,
)

_CHECKPOINTS = 4  # amounts of effort at which searches are compared
_Effort = Literal["evaluations", "usd", "tokens"]


def search_curve(archive: Archive) -> list[CurvePoint]:
    """Return a point for each candidate that ran.

    The cost of a proposer's iteration is counted before its first candidate. Held-out costs are left out.
    """
    uncounted = deque(_iterations_in_study(archive))
    mean_iteration_cost = _mean_iteration_cost(archive)
    spent = Cost()
    best = -math.inf
    points: list[CurvePoint] = []
    for candidate in _in_scoring_order(archive):
        while uncounted and uncounted[0].number <= (candidate.iteration or 0):
            spent += uncounted.popleft().cost or mean_iteration_cost
        spent += _search_cost(archive, candidate)
        spent += archive.setup_cost(candidate)

        status = archive.status(candidate)
        if status == "evaluated":
            # A score from memorised episodes is no progress, but the curve has to start with some score.
            if not points or not memorisation_of(archive, candidate):
                best = max(best, rank_score(archive.scale, archive.totals(candidate)))
        elif status != "raced_out" or not points:
            continue
        point = CurvePoint(
            candidate=candidate.id,
            evaluations=len(points) + 1,
            usd=spent.usd,
            tokens=spent.tokens,
            best=archive.scale.combined.sign * best,
        )
        points.append(point)
    return points


def _iterations_in_study(archive: Archive) -> list[Iteration]:
    return [iteration for iteration in archive.iterations if iteration.study == archive.study.id]


def _mean_iteration_cost(archive: Archive) -> Cost:
    """Return a stand-in for the cost of an iteration, which archives before format 3 did not record."""
    charges = (charge.cost for charge in archive.charges() if charge.role in ("proposer", "smoke"))
    paid = sum(charges, Cost())
    count = len(archive.iterations) or 1
    return Cost(input_tokens=paid.tokens // count, usd=None if paid.usd is None else paid.usd / count)


def _in_scoring_order(archive: Archive) -> list[Candidate]:
    """Put the seed first. A candidate from an earlier study is older than the seed, but was scored after it."""
    candidates = archive.in_study()
    seed = next((candidate for candidate in candidates if candidate.origin == "seed"), None)
    if seed is None:
        return candidates
    return [seed, *(candidate for candidate in candidates if candidate.id != seed.id)]


def _search_cost(archive: Archive, candidate: Candidate) -> Cost:
    totals = archive.totals(candidate)
    runs = totals.episodes - totals.unavailable
    return Cost(input_tokens=round(totals.tokens * runs), usd=None if totals.usd is None else totals.usd * runs)


def compare_searches(archives: Mapping[str, Archive]) -> SearchComparison:
    """Compare the searches of several projects, given by name. Each archive must have a study."""
    searches = [_summarise_search(name, archive) for name, archive in archives.items()]
    notes = []
    if differences := _differing_parts([archive.study for archive in archives.values()]):
        notes.append(f"These searches differ in their {', '.join(differences)}, so their scores are not comparable.")
    elif searches and (description := next(iter(archives.values())).scale.pass_rate_description):
        notes.append(description)
    for name, archive in archives.items():
        notes += [f"{name}: {note}" for note in smoke_run_notes(archive)]
    notes.append(
        "A best search score is partly luck, and another run of the same search would differ. "
        "Only held-out scores are free of selection bias."
    )
    by_evaluations = _best_at_checkpoints(searches, "evaluations")
    by_usd = _best_at_checkpoints(searches, "usd")
    by_tokens = _best_at_checkpoints(searches, "tokens")
    return SearchComparison(
        searches=searches,
        by_evaluations=[ScoresAtEvaluations(evaluations=int(count), best=best) for count, best in by_evaluations],
        by_usd=[ScoresAtDollars(usd=usd, best=best) for usd, best in by_usd],
        by_tokens=[ScoresAtTokens(tokens=int(count), best=best) for count, best in by_tokens],
        notes=notes,
    )


def _summarise_search(project: str, archive: Archive) -> SearchSummary:
    iterations = _iterations_in_study(archive)
    promoted = promoted_candidate(archive)
    return SearchSummary(
        project=project,
        proposer=", ".join(dict.fromkeys(iteration.proposer for iteration in iterations)),
        evidence=", ".join(dict.fromkeys(iteration.evidence for iteration in iterations)),
        promoted=promoted.name if promoted else None,
        heldout_score=_latest_heldout_score(archive, promoted) if promoted else None,
        curve=search_curve(archive),
    )


def _latest_heldout_score(archive: Archive, candidate: Candidate) -> float | None:
    for look in reversed(archive.looks):
        if candidate.id in look.totals and look.combine == archive.scale.combine:
            return look.totals[candidate.id].score
    return None


def _differing_parts(studies: Sequence[Study]) -> list[str]:
    """Name what is not the same in all of the studies."""
    differing = [part for part in studies[0].parts if len({study.parts.get(part) for study in studies}) > 1]
    if len({tuple(study.search_episodes) for study in studies}) > 1:
        differing.append("search episodes")
    if len({study.scale.combine if study.scale else MEAN for study in studies}) > 1:
        differing.append("way of combining trials")
    return differing


def _best_at_checkpoints(searches: Sequence[SearchSummary], effort: _Effort) -> list[tuple[float, list[float | None]]]:
    """Return evenly spaced amounts of effort up to the end of the shortest search, with each search's best score."""
    end = min(_total_effort(search, effort) for search in searches)
    if not end:
        return []
    checkpoints = [end * (step / _CHECKPOINTS) for step in range(1, _CHECKPOINTS + 1)]
    if effort != "usd":
        checkpoints = [math.ceil(checkpoint) for checkpoint in checkpoints]
    rows = []
    for checkpoint in dict.fromkeys(checkpoints):
        scores = [_best_within(search, effort, checkpoint) for search in searches]
        if any(score is not None for score in scores):
            rows.append((checkpoint, scores))
    return rows


def _total_effort(search: SearchSummary, effort: _Effort) -> float:
    if not search.curve:
        return 0
    return getattr(search.curve[-1], effort) or 0


def _best_within(search: SearchSummary, effort: _Effort, limit: float) -> float | None:
    scores = [point.best for point in search.curve if getattr(point, effort) <= limit]
    return scores[-1] if scores else None
