"""Stops a search before a proposer is paid to improve a score that only reflects the set-up."""

from collections import Counter

from metaharness.archive.lookup import find_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.records import Candidate, Trouble
from metaharness.evaluation.remedies import describe, remedy, spoiling
from metaharness.evaluation.troubles import troubles_of


def refuse_spoiled_seed(archive: Archive, proposer_kind: str) -> None:
    """Raise UserError if troubles spoiled most of the seed's search runs.

    The search may go on if this proposer has made a candidate in the study already, or if the best candidate is sound.
    """
    if any(candidate.origin == proposer_kind for candidate in archive.in_study()):
        return
    seed = find_candidate(archive, "seed")
    spoiled, total = _spoiled_runs(archive, seed)
    best_spoiled, best_total = _spoiled_runs(archive, best_candidate(archive) or seed)
    if len(spoiled) * 2 <= total or len(best_spoiled) * 2 <= best_total:
        return

    troubles = [trouble for run in spoiled for trouble in run]
    kind_counts = Counter(trouble.kind for trouble in troubles)
    commonest = max(troubles, key=lambda trouble: kind_counts[trouble.kind])
    problem = (
        f"the search stopped before paying the proposer, because {len(spoiled):,} of the seed's {total:,} episodes "
        f"were cut off, refused, unreadable or ended by a limit. Most often, an episode {describe(commonest)}."
    )
    fix = (
        f"{remedy(commonest)} Then run the same command again. `metaharness show seed` has the details.\n"
        "To search from this seed as it is, add --force (in Python, force=True)."
    )
    raise UserError(problem, fix)


def _spoiled_runs(archive: Archive, candidate: Candidate) -> tuple[list[list[Trouble]], int]:
    """Return the troubles of each spoiled search run, and the number of all the scored search runs."""
    scored = [result for result in archive.results(candidate, "search").values() if result.score is not None]
    runs = [spoiling(troubles_of(archive, result), result.score, result.cost, archive.scale) for result in scored]
    return [troubles for troubles in runs if troubles], len(scored)
