"""Keeps the promoted harness the incumbent through a change of study or of seed. No look is taken for this."""

from collections import defaultdict

from metaharness.amounts import show_score
from metaharness.archive.store import Archive
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import missing
from metaharness.events import Notice
from metaharness.promotion.activation import replace_incumbent
from metaharness.records import Candidate
from metaharness.search.carrying import enrol, on_latest_seed
from metaharness.search.intake import UNFINISHED, evaluate, twin_of

_ALPHA = 0.05  # at which the search episodes show that the user's changes have made the incumbent worse


async def restore_incumbent(bench: Bench) -> None:
    """Score what is promoted in this study and on the latest seed, and so too a winner that waits for approval."""
    archive = bench.archive
    while promoted := archive.promoted:
        await _bring_up_to_date(bench, promoted)
        if archive.promoted == promoted:
            break
        if archive.status(promoted) == "invalid":
            bench.emit(Notice(f"{promoted.name} cannot run in this study, so it is not the incumbent here."))
    if archive.waiting and not twin_of(archive, archive.waiting.tree):
        await _score(bench, archive.waiting)
    archive.update_promoted_branch()


async def _score(bench: Bench, candidate: Candidate) -> None:
    archive = bench.archive
    enrol(archive, candidate)
    has_gaps = archive.status(candidate) == "evaluated" and missing(bench, candidate, "search")
    if archive.status(candidate) in UNFINISHED or has_gaps:
        await evaluate(bench, candidate)


async def _bring_up_to_date(bench: Bench, promoted: Candidate) -> None:
    archive = bench.archive
    # Results are kept by a harness's files, so a copy that this study has scored already must stand in for it.
    twin = twin_of(archive, promoted.tree)
    if twin and twin != promoted:
        replace_incumbent(archive, promoted, twin)
        return
    await _score(bench, promoted)
    rebased = on_latest_seed(bench, promoted)
    if rebased == promoted or archive.status(promoted) == "pending":
        return
    await _score(bench, rebased)
    told = f"With its changes applied to the latest seed, {promoted.name} is {rebased.name} ({rebased.id})"
    if archive.status(rebased) != "evaluated":
        bench.emit(Notice(f"{told}, which has no score. {promoted.name} stays as it is."))
        return
    scores = f"{show_score(archive.totals(rebased).score)} on search"
    if archive.status(promoted) == "evaluated":
        scores += f" against {show_score(archive.totals(promoted).score)}"
        if _is_worse(archive, rebased, promoted):
            bench.emit(Notice(f"{told}, which is worse: {scores}. {promoted.name} stays the incumbent."))
            return
    replace_incumbent(archive, promoted, rebased)
    bench.emit(Notice(f"{told}, which scores {scores} and is now the incumbent."))


def _is_worse(archive: Archive, candidate: Candidate, other: Candidate) -> bool:
    from metaharness.promotion.statistics import compare  # SciPy is slow to load

    theirs, units = archive.results(other, "search"), defaultdict(list)
    for run, result in archive.results(candidate, "search").items():
        units[result.group_id].append((result.score, theirs[run].score))
    return compare(candidate.id, list(units.values()), archive.scale, _ALPHA).verdict == "rejected"
