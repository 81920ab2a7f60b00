"""Scores candidates on the search split, within the budget, and announces each result."""

from collections.abc import Sequence
from functools import partial

from metaharness.archive.unread import unread_findings
from metaharness.core.events import Notice
from metaharness.core.records import Candidate
from metaharness.evaluation.batch import Batch, batch_size, slots_to_fill
from metaharness.evaluation.concurrency import run_together
from metaharness.evaluation.evaluator import Evaluator
from metaharness.evaluation.limits import describe_kept_defaults
from metaharness.evaluation.remedies import count_troubles, is_limit
from metaharness.search.forecast import BudgetPlanner
from metaharness.search.intake import announce
from metaharness.search.meter import ProgressMeter
from metaharness.search.racing import Race


class SearchScorer:
    """The search's way of calling the evaluator. Scoring raises BudgetExhaustedError when the budget runs out."""

    def __init__(self, evaluator: Evaluator, planner: BudgetPlanner, meter: ProgressMeter) -> None:
        self._evaluator = evaluator
        self._archive = evaluator.archive
        self._runtime = evaluator.runtime
        self._planner = planner
        self._meter = meter
        self._has_told_of_defaults = False

    def is_fully_scored(self, candidate: Candidate) -> bool:
        """Return whether the candidate is evaluated, and has a score for every search run."""
        if self._archive.status(candidate) != "evaluated":
            return False
        return not self._evaluator.missing_runs(candidate, "search")

    async def score_baseline(self, candidate: Candidate) -> None:
        """Score a seed or an incumbent in full. No reserve is made, as nothing can be tested without these scores."""
        async with self._runtime.budget.deadline("search"):
            await self._evaluator.evaluate_on_search(candidate)
        self._announce(candidate)

    async def score_with_reserve(self, candidate: Candidate) -> None:
        """Score a candidate in full, while keeping back the budget that it would need as a finalist on held-out."""
        forecast = self._planner.reserve_for_heldout(candidate)
        async with self._runtime.budget.deadline("search"):
            await self._evaluator.evaluate_on_search(candidate, partial(forecast.update_reserve, candidate))
        self._announce(candidate)

    @property
    def batch_size(self) -> int:
        """How many of an iteration's proposals are scored together. Without racing, one alone fills the slots."""
        return batch_size(slots_to_fill(self._runtime)) if self._runtime.config.search.racing else 1

    def may_race(self, candidate: Candidate) -> bool:
        """Only a proposer's new candidate may be stopped early. One that had a score before is run in full."""
        status = self._archive.status_record(candidate)
        if not self._runtime.config.search.racing or status is None or candidate.iteration is None:
            return False
        return status.status == "pending" and status.cause != "catching_up"

    async def race(self, candidates: Sequence[Candidate], finished: Sequence[Candidate] = ()) -> None:
        """Race the candidates side by side, while keeping back the budget that they would need as finalists.

        `finished` are the rest of their batch, which an interrupted command finished. Several candidates stop as soon
        as the budget may be too small for them all, so that the caller can still finish some, one at a time.
        """
        forecast = self._planner.reserve_for_heldout(*candidates)
        update_reserve = partial(forecast.update_reserve, *candidates)

        def require_budget() -> None:
            unfinished = [candidate for candidate in candidates if self._archive.status(candidate) == "pending"]
            if len(unfinished) > 1:
                forecast.require_room_to_finish(unfinished)

        for rival in candidates[:-1]:  # one that has memorised episodes must stop none of the later ones
            self._evaluator.auditor.audit(rival)
        finished_runs = [self._archive.totals(candidate).episodes for candidate in finished]
        batch = Batch(self._runtime, candidates, finished_runs, require_budget)
        rules = [Race(self._archive, self._evaluator.data, self._runtime.config, each) for each in candidates]

        async def race_one(candidate: Candidate, rule: Race) -> None:
            await self._evaluator.race_on_search(candidate, rule, batch, update_reserve)
            self._announce(candidate)

        jobs = [partial(race_one, candidate, rule) for candidate, rule in zip(candidates, rules, strict=True)]
        async with self._runtime.budget.deadline("search"):
            await run_together(*jobs)

    def _announce(self, candidate: Candidate) -> None:
        runtime = self._runtime
        self._meter.report()  # The candidate's line shows the total spent, which must include its last runs.
        announce(self._archive, candidate, runtime.emit)
        self._announce_limits(candidate)
        for finding in unread_findings(self._archive, candidate):
            runtime.emit(Notice(f"{candidate.id} {candidate.name} has changes that never ran: {finding.detail}."))

    def _announce_limits(self, candidate: Candidate) -> None:
        """Name each limit that the candidate's search runs reached. A lone seed's are told with its other troubles."""
        runtime = self._runtime
        reached = [counted for counted in count_troubles(self._archive, candidate) if is_limit(counted.trouble)]
        if candidate not in self._archive.seeds or len(self._archive.seeds) > 1:
            for counted in reached:
                runtime.emit(Notice(f"{candidate.id} {candidate.name}: {counted.problem} {counted.fix}"))
        if reached and not self._has_told_of_defaults:
            self._has_told_of_defaults = True
            if notice := describe_kept_defaults(runtime.config, self._archive):
                runtime.emit(Notice(notice))
