"""Keeps the promoted harness the incumbent through a change of study or of seed. No look is taken for this."""

from metaharness.archive.store import Archive
from metaharness.core.amounts import show_score
from metaharness.core.events import Notice
from metaharness.core.records import Candidate
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import missing
from metaharness.promotion.activation import replace_incumbent, was_rolled_back
from metaharness.search.finalists import leads, obstacle
from metaharness.search.intake import evaluate, twin_of
from metaharness.search.reevaluation import add_to_study, on_latest_seed


async def restore_incumbent(bench: Bench) -> None:
    """Score what is promoted in this study and on the latest seed, and so too any winner that nothing has beaten."""
    archive = bench.archive
    for name in reversed(archive.promotions):
        promoted = await _score(bench, archive.candidates[name])
        if archive.status(promoted) != "invalid":
            if promoted.id != name:
                replace_incumbent(archive, archive.candidates[name], promoted)
            break
        bench.emit(Notice(f"{promoted.name} cannot run in this study, so it is not the incumbent until it can."))
    if archive.promoted and archive.status(archive.promoted) == "evaluated":
        await _rebase_incumbent(bench, archive.promoted)
    for unbeaten in _passed_over(archive):
        await _score(bench, unbeaten)
    archive.update_promoted_branch()


def _passed_over(archive: Archive) -> list[Candidate]:
    """A winner that waits for approval, and those that could not run when a later one was promoted."""
    stack = [archive.candidates[name] for name in archive.promotions]
    beaten = {archive.candidates[look.incumbent].tree for look in archive.all_looks.values() if look.winner}
    below = stack[: stack.index(archive.promoted)] if archive.promoted else []
    unbeaten = [candidate for candidate in below if candidate.tree not in beaten]
    return [
        candidate for candidate in (*unbeaten, archive.waiting) if candidate and archive.status(candidate) != "invalid"
    ]


async def _score(bench: Bench, candidate: Candidate) -> Candidate:
    """Returns the candidate or, if this study has another with the same files, that one.

    One that could not run is tried again, as a seed is: the fault may have been the model's server's.
    """
    archive = bench.archive
    candidate = twin_of(archive, candidate.tree) or candidate
    add_to_study(archive, candidate)
    if archive.status(candidate) != "evaluated" or missing(bench, candidate, "search"):
        await evaluate(bench, candidate)
    return candidate


async def _rebase_incumbent(bench: Bench, promoted: Candidate) -> None:
    archive, rebased = bench.archive, on_latest_seed(bench, promoted)
    if rebased == promoted or was_rolled_back(archive, rebased) or _has_beaten(archive, promoted, rebased):
        return
    if archive.status(rebased) != "invalid":
        await _score(bench, rebased)
    told = f"With its changes applied to the latest seed, {promoted.name} is {rebased.name} ({rebased.id})"
    if archive.status(rebased) != "evaluated":
        bench.emit(Notice(f"{told}, which has no score. {promoted.name} stays the incumbent."))
        return
    old, new = archive.totals(promoted), archive.totals(rebased)
    told += f", which scores {show_score(new.score)} on search against {show_score(old.score)}"
    objection = "the new form is behind" if leads(archive, old, new) else obstacle(archive, bench.config, rebased)
    if objection:
        choice = f"`metaharness promote {rebased.id}` takes it all the same."
        bench.emit(Notice(f"{told}. {promoted.name} stays the incumbent, because {objection}. {choice}"))
        return
    replace_incumbent(archive, promoted, rebased)
    bench.emit(Notice(f"{told}, and is now the incumbent."))


def _has_beaten(archive: Archive, winner: Candidate, loser: Candidate) -> bool:
    return any(look.winner == winner.id and look.incumbent == loser.id for look in archive.all_looks.values())
