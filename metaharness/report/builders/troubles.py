"""Builds what `show` and the report say about the troubles that lowered a search score."""

from metaharness.archive.promotions import promoted_candidate, waiting_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.core.records import Candidate
from metaharness.evaluation.remedies import count_troubles
from metaharness.report.types import CandidateName, TroubleReport


def candidate_troubles(archive: Archive, candidate: Candidate) -> list[TroubleReport]:
    """Return the troubles of a candidate's search runs, the commonest first."""
    return [
        TroubleReport(
            candidate=candidate.id,
            candidate_label=CandidateName.of(candidate).label,
            kind=counted.trouble.kind,
            table=counted.trouble.table or None,
            count=counted.count,
            of=counted.total,
            problem=counted.problem,
            fix=counted.fix,
            episode=counted.episode,
            trial=counted.trial,
        )
        for counted in count_troubles(archive, candidate)
    ]


def study_troubles(archive: Archive) -> list[TroubleReport]:
    """Return the troubles of the seed, and then those of the candidate that the report is about."""
    featured = promoted_candidate(archive) or waiting_candidate(archive) or best_candidate(archive)
    candidates = {candidate.id: candidate for candidate in (archive.seed, featured) if candidate}
    return [trouble for candidate in candidates.values() for trouble in candidate_troubles(archive, candidate)]
