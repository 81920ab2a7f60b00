"""Admits an iteration's drafts in batches, and scores each batch.

A batch is as many drafts in a row as it takes to fill the slots. Its candidates race side by side if the budget can
finish them all, and otherwise one at a time. Where a race stops a candidate does not depend on its batch.
"""

from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Candidate, Draft
from metaharness.search.forecast import BudgetPlanner, Forecast
from metaharness.search.intake import Intake
from metaharness.search.iterations import waiting_drafts
from metaharness.search.scoring import SearchScorer
from metaharness.search.stopping import StopConditions


class BatchScorer:
    """Takes proposals from draft to score. A candidate that the budget cannot finish is left pending."""

    def __init__(
        self,
        archive: Archive,
        planner: BudgetPlanner,
        intake: Intake,
        scorer: SearchScorer,
        conditions: StopConditions,
        emit: Listener,
    ) -> None:
        self._archive = archive
        self._planner = planner
        self._intake = intake
        self._scorer = scorer
        self._conditions = conditions
        self._emit = emit

    def admit(self, iteration: int, forecast: Forecast) -> list[Candidate]:
        """Admit the iteration's next batch or, if the budget may be too small for that, only its next draft."""
        drafts = self._rest_of_batch(iteration)
        if not forecast.has_room_for_batch(len(drafts)):
            drafts = drafts[:1]
        return [self._intake.admit(draft, iteration) for draft in drafts]

    async def score(self, candidates: Sequence[Candidate], finished: Sequence[Candidate] = ()) -> None:
        """Score those candidates that need it. `finished` are the members of their batch that were scored earlier."""
        unscored = [each for each in candidates if self._archive.status(each) in ("pending", "evaluated")]
        if len(unscored) > 1:
            await self._score_side_by_side(unscored, finished)
        elif unscored:
            await self._score_alone(unscored[0], finished)
        self._conditions.observe_candidates(candidates)

    async def finish_interrupted(self) -> None:
        """Score the candidates that an earlier command left pending, or left with unavailable runs."""
        archive = self._archive
        tried: set[str] = set()
        for candidate in archive.in_study("pending", "evaluated"):
            if candidate.id in tried or candidate in archive.seeds:
                continue
            if self._scorer.may_race(candidate):
                batch = self._restore_batch(candidate)
                unfinished = [member for member in batch if self._scorer.may_race(member)]
                await self.score(unfinished, [member for member in batch if member not in unfinished])
                tried.update(member.id for member in unfinished)
            elif archive.status(candidate) == "pending" or archive.totals(candidate).unavailable > 0:
                await self.score([candidate])

    async def _score_side_by_side(self, candidates: Sequence[Candidate], finished: Sequence[Candidate]) -> None:
        try:
            await self._scorer.race(candidates, finished)
        except BudgetExhaustedError:
            pending = [each for each in candidates if self._archive.status(each) == "pending"]
            for candidate in pending:
                await self._score_alone(candidate)

    async def _score_alone(self, candidate: Candidate, finished: Sequence[Candidate] = ()) -> None:
        try:
            if self._scorer.may_race(candidate):
                await self._scorer.race([candidate], finished)
            else:
                await self._scorer.score_with_reserve(candidate)
        except BudgetExhaustedError as error:  # the search goes on, since a cheaper candidate may still fit
            name = f"{candidate.id} {candidate.name}"
            self._emit(Notice(f"{name}: pending, because the {error.limit} budget cannot pay to score it."))

    def _restore_batch(self, member: Candidate) -> list[Candidate]:
        """Return the batch that a proposer's candidate belongs to, and admit any part that a kill left waiting."""
        assert member.iteration is not None
        size = self._scorer.batch_size
        siblings = self._admitted_from(member.iteration)
        start = siblings.index(member) // size * size
        batch = siblings[start : start + size]
        drafts = self._rest_of_batch(member.iteration) if len(batch) < size else []
        if drafts and self._planner.reserve_for_heldout().has_room_for_batch(len(batch) + len(drafts)):
            batch += [self._intake.admit(draft, member.iteration) for draft in drafts]
        return batch

    def _rest_of_batch(self, iteration: int) -> list[Draft]:
        """Return the iteration's waiting drafts, up to the end of a batch or to the limit on candidates."""
        size = self._scorer.batch_size
        places = size - len(self._admitted_from(iteration)) % size
        count = max(0, min(places, self._conditions.candidate_limit.remaining))
        drafts = [waiting.draft for waiting in waiting_drafts(self._archive) if waiting.iteration == iteration]
        return drafts[: int(count)]

    def _admitted_from(self, iteration: int) -> list[Candidate]:
        return [candidate for candidate in self._archive.candidates.values() if candidate.iteration == iteration]
