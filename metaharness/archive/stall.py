"""Counts the iterations since the search last made a gain. The brief and `patience` both go by this count.

A proposer is told the count, so nothing here may depend on a sealed episode.
"""

from collections import Counter
from dataclasses import dataclass

from metaharness.archive.ranking import could_be_promoted, rank_score
from metaharness.archive.store import Archive
from metaharness.core.guards import saves_enough
from metaharness.core.records import Candidate, Rule

_TIE = 1e-9  # equal means can differ by this much, because they are summed in a different order


@dataclass(frozen=True)
class Stall:
    """How many `iterations` in a row have brought no gain. `leader` made the last gain, or is the seed."""

    leader: Candidate
    iterations: int


def current_stall(archive: Archive, rule: Rule) -> Stall | None:
    """Return the stall in the current study, or None if the latest iteration gained or nothing has a score.

    An iteration counts once all of its proposals have been scored or turned away, even if it made none.
    """
    leader = _last_to_gain(archive, rule)
    if leader is None:
        return None
    gained_in = leader.iteration or _latest_iteration_before(archive, leader)
    count = sum(number > gained_in for number in _finished_iterations(archive))
    return Stall(leader, count) if count else None


def _last_to_gain(archive: Archive, rule: Rule) -> Candidate | None:
    """Return the latest candidate whose search score was better than any before it.

    If the rule promotes a cheaper harness, it is also a gain to save enough while within the margin of the best score.
    """
    leader = None
    best_score = 0.0
    for candidate in archive.in_study("evaluated"):
        totals = archive.totals(candidate)
        if candidate not in archive.seeds and not could_be_promoted(archive, rule, candidate, totals):
            continue
        score = rank_score(archive.scale, totals)
        if leader is None or score > best_score + _TIE:
            leader = candidate
            best_score = score
        elif saves_enough(rule, totals, archive.totals(leader)) and score >= best_score - (rule.margin or 0):
            leader = candidate
    return leader


def _latest_iteration_before(archive: Archive, candidate: Candidate) -> int:
    """Return the last iteration that had made a candidate when the user added this one, or else 0."""
    latest = 0
    for earlier in archive.candidates.values():
        if earlier.id == candidate.id:
            break
        latest = max(latest, earlier.iteration or 0)
    return latest


def _finished_iterations(archive: Archive) -> list[int]:
    """Return the numbers of this study's iterations that have no draft or candidate still to be scored."""
    settled = Counter(each.iteration for each in archive.candidates.values() if archive.status(each) != "pending")
    return [
        iteration.number
        for iteration in archive.iterations
        if iteration.study == archive.study.id and settled[iteration.number] == len(iteration.drafts)
    ]
