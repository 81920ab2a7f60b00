"""Orders the candidates of the current study by their search scores."""

from collections.abc import Sequence

from metaharness.archive.findings import memorisation_of
from metaharness.archive.lineage import is_superseded
from metaharness.archive.store import Archive
from metaharness.core.guards import broken_guards
from metaharness.core.records import Candidate, Rule, Scale, Totals


def rank_score(scale: Scale, totals: Totals) -> float:
    """Return the number to rank by. Higher is always better.

    An unavailable run has no score, and is left out of the candidate's score. Until it is run again it ranks as a
    failure, because otherwise an outage on the hard episodes would put a candidate ahead.
    """
    return scale.combined.sign * totals.floor


def could_be_promoted(archive: Archive, rule: Rule, candidate: Candidate, totals: Totals) -> bool:
    """Return whether a candidate with these search totals is free of what blocks a promotion.

    This goes by nothing that is sealed, so a proposer may learn the answer. The seed stands in for the incumbent.
    """
    if is_superseded(archive, candidate) or memorisation_of(archive, candidate, sealed=False):
        return False
    return not (rule.guards and archive.seed and broken_guards(rule, totals, archive.totals(archive.seed)))


def best_of(archive: Archive, candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the candidate with the best search score.

    A tie goes to a candidate that is not superseded by a rebase, then to the one that uses the fewest tokens, and
    then to the first.
    """

    def rank(candidate: Candidate) -> tuple[float, bool, float]:
        totals = archive.totals(candidate)
        return rank_score(archive.scale, totals), not is_superseded(archive, candidate), -totals.tokens

    return max(candidates, key=rank, default=None)


def best_candidate(archive: Archive) -> Candidate | None:
    """Return the best of the candidates that were evaluated on every search episode."""
    return best_of(archive, archive.in_study("evaluated"))
