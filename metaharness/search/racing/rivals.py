"""Whom a proposal must beat to become a finalist. This mirrors `FinalistChooser`, with nothing that is sealed.

A proposer reads how a race ends. So the seed stands in for the incumbent, which would give a verdict away.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from metaharness.archive.lookup import find_candidate
from metaharness.archive.ranking import could_be_promoted, rank_score
from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import Candidate, Result
from metaharness.search.frontier import frontier, promotion_objectives
from metaharness.search.racing.prediction import largest_plausible_mean

_WORTHWHILE_SAVING = 0.25  # of a rival's cost; a smaller saving does not make up for a worse score
_COSTS = ("tokens", "usd", "seconds")


@dataclass(frozen=True)
class Rivals:
    """The fully scored candidates that can put a proposal out of the race. Any that does not exist is None."""

    frontier: list[Candidate]  # the best score comes first; each puts out a proposal that it beats on every objective
    seed: Candidate | None  # a finalist must be ahead of it, or within the margin
    last_finalist: Candidate | None  # a proposal with a worse score has no place among the finalists
    last_shortlisted: Candidate | None  # likewise, on the shortlist for the selection split

    @classmethod
    def among(cls, archive: Archive, config: Config, scored: Sequence[Candidate]) -> "Rivals":
        """Pick the rivals from the candidates that have a score for every search run."""
        may_stop_others = partial(could_be_promoted, archive, config.promotion.rule)
        promotable = [candidate for candidate in scored if may_stop_others(candidate, archive.totals(candidate))]
        front = frontier(archive, promotion_objectives(config), promotable)
        if not archive.study.has_heldout:  # there are no finalists, and the whole frontier is the result
            return cls(front, None, None, None)

        seed = find_candidate(archive, "seed")
        ranked = sorted(promotable, key=lambda candidate: -rank_score(archive.scale, archive.totals(candidate)))

        def in_place(place: int, candidates: Sequence[Candidate]) -> Candidate | None:
            challengers = [candidate for candidate in candidates if candidate != seed]
            return challengers[place - 1] if len(challengers) >= place else None

        last_finalist = in_place(config.search.finalists, front)
        return cls(front, seed if seed in scored else None, last_finalist, in_place(config.search.shortlist, ranked))


def may_lead_otherwise(ours: Sequence[Result], theirs: Sequence[Result], objectives: Sequence[str]) -> bool:
    """Return whether our runs may lead theirs on an objective other than the score.

    A lead in cost must be a worthwhile saving, unless the score is not an objective.
    """
    saving = _WORTHWHILE_SAVING if "score" in objectives else 0
    for objective in objectives:
        if objective in _COSTS:
            if may_save(ours, theirs, objective, saving):
                return True
        elif objective != "score" and _may_lead_on_metric(ours, theirs, objective):
            return True
    return False


def may_save(ours: Sequence[Result], theirs: Sequence[Result], cost: str, saving: float) -> bool:
    """Return whether our runs may cost less than theirs by the share `saving`. `cost` is tokens, usd or seconds."""
    leads = []
    for our_run, their_run in zip(ours, theirs, strict=True):
        our_cost, their_cost = (getattr(run if cost == "seconds" else run.cost, cost) for run in (our_run, their_run))
        if our_cost is not None and their_cost is not None:
            leads.append((our_run.group_id, (1 - saving) * their_cost - our_cost))
    return largest_plausible_mean(leads) > 0


def _may_lead_on_metric(ours: Sequence[Result], theirs: Sequence[Result], objective: str) -> bool:
    """A tie so far does not rule out a lead, because the metric may count a rare event that is yet to come."""
    direction, _, metric = objective.partition(":")
    sign = 1 if direction == "max" else -1
    leads = [
        (our_run.group_id, sign * (our_run.metrics[metric] - their_run.metrics[metric]))
        for our_run, their_run in zip(ours, theirs, strict=True)
        if metric in our_run.metrics and metric in their_run.metrics
    ]
    return largest_plausible_mean(leads) >= 0
