"""The search: propose, admit, evaluate, until the first limit of the budget is reached."""

import asyncio
import math
from collections import Counter

from metaharness.archive.store import Archive
from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.events import Notice
from metaharness.core.records import Candidate, Cost, Draft
from metaharness.core.seed import Seed
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.concurrency import task_group
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import Proposer
from metaharness.proposers.evidence import write_summaries
from metaharness.search.forecast import Forecast
from metaharness.search.incumbency import restore_incumbent
from metaharness.search.intake import admit, judge
from metaharness.search.iterations import free_numbers, iterate
from metaharness.search.seeding import evaluate_seeds
from metaharness.search.stopping import StallDetector


class Search:
    """Every step reads its state from the archive, so running it again resumes it.

    A round is the proposers that start together. With `overlap`, it starts as the last round's drafts are taken up.
    """

    def __init__(self, bench: Bench, proposer: Proposer, proposer_model: Gateway | None) -> None:
        self._proposer_model = proposer_model
        self._bench = bench
        self._archive = bench.archive
        self._proposer = proposer
        self._streaks = StallDetector(bench)
        self._round: asyncio.Task[None] | None = None
        self._latest: list[int] | None = None  # the last round's iterations
        self._may_overlap = bench.config.search.overlap
        self._is_early = False  # whether the last round started with drafts still waiting
        self._ending = ""  # why no further round starts

    async def run(self, seeds: list[Seed]) -> str:
        """Returns why the search ended."""
        try:
            await evaluate_seeds(self._bench, seeds)
            await restore_incumbent(self._bench)
            self._warn_of_small_budget()
            await self._finish_unfinished()
        except BudgetExhaustedError as stop:
            return _used_up(stop.limit)
        async with task_group() as group:
            while not (ending := await self._step(group)):
                pass
        return ending

    async def _step(self, group: asyncio.TaskGroup) -> str:
        """Evaluate one draft, or wait for some. Returns why to stop, if there is a reason."""
        budget, waiting, forecast = self._bench.budget, _waiting_drafts(self._archive), self._keep_back()
        if self._proposals_left() <= 0:
            return _used_up("candidates")
        if limit := budget.short_of(forecast.evaluation, "search"):
            return _used_up(limit)
        if ending := self._streaks.ending():
            return ending
        budget.spared = forecast.evaluation * (len(waiting) + 1)  # a proposal that cannot be evaluated is of no use
        room = min(self._proposals_left(), forecast.candidates_left()[0]) - len(waiting)
        # What the evaluation under way spends is spared for it too, so a proposer beside it needs room for one more.
        if self._may_propose(waiting, min(room, forecast.candidates_left()[0] - len(waiting) - 1)):
            self._is_early = bool(waiting)
            self._round = group.create_task(self._propose(max(1, int(min(room, 1000)))))
        if waiting:
            await self._evaluate(admit(self._bench, *waiting[0]))
        elif self._round and not self._round.done():
            await self._round
        else:
            return self._ending
        return ""

    def _may_propose(self, waiting: list[tuple[Draft, int]], room: float) -> bool:
        if self._ending or (self._round and not self._round.done()):
            return False
        if waiting:
            is_latest = self._latest is None or waiting[0][1] in self._latest
            return self._may_overlap and is_latest and room >= 1 and self._streaks.may_pay()
        self._streaks.check_paid()
        return True

    def _proposals_left(self) -> float:
        limit = self._bench.budget.limits.candidates
        return math.inf if limit is None else limit - self._archive.proposed

    def _keep_back(self) -> Forecast:
        forecast = Forecast(self._bench)
        forecast.keep_back()
        return forecast

    def _warn_of_small_budget(self) -> None:
        fits, limit = self._keep_back().candidates_left()
        if fits < min(2, self._proposals_left()):
            room = "one more candidate" if fits >= 1 else "no more candidates"
            self._bench.emit(Notice(f"With held-out kept back, the {limit} budget has room for {room}."))

    async def _finish_unfinished(self) -> None:
        for candidate in self._archive.in_study("pending", "evaluated"):
            unfinished = self._archive.status(candidate) == "pending" or self._archive.totals(candidate).unavailable
            if unfinished and candidate not in self._archive.seeds:
                await self._evaluate(candidate)

    async def _evaluate(self, candidate: Candidate) -> None:
        try:
            if self._archive.status(candidate) in ("pending", "evaluated"):
                await judge(self._bench, candidate, racing=self._bench.config.search.racing)
        except BudgetExhaustedError as stop:  # a cheaper candidate may still fit
            self._bench.emit(
                Notice(f"{candidate.id} {candidate.name}: pending; the {stop.limit} budget cannot pay for it.")
            )
        self._streaks.judged(candidate)

    async def _propose(self, room: int) -> None:
        """A round, for up to `room` proposals."""
        bench, settings = self._bench, self._bench.config.proposer
        self._latest = numbers = free_numbers(bench, min(settings.parallel, room))
        with bench.budget.billing() as summaries:
            try:
                if self._proposer_model and settings.evidence == "summaries":
                    await write_summaries(bench, self._proposer_model)
            except BudgetExhaustedError as stop:
                self._refused(_used_up(stop.limit))
                return
        async with task_group() as group:
            for place, number in enumerate(numbers):
                wanted = min(settings.proposals, len(range(place, room, len(numbers))))
                group.create_task(self._iterate(number, wanted, sum([] if place else summaries, Cost())))

    async def _iterate(self, number: int, wanted: int, paid: Cost) -> None:
        if (made := await iterate(self._bench, self._proposer, self._proposer_model, number, wanted, paid)) is None:
            is_tuner = self._bench.config.proposer.kind == "tuner"
            self._ending = "the tuner has tried every setting of the knobs" if is_tuner else "the proposer has finished"
            return
        harvest, cost = made
        if isinstance(harvest.failure, BudgetExhaustedError):
            self._refused(_used_up(harvest.failure.limit, ", as a proposer's call must fit at its worst case"))
            return
        if isinstance(harvest.failure, UserError):
            raise harvest.failure
        if harvest.failure:
            self._bench.emit(Notice(f"Iteration {number}: {harvest.failure.problem}"))
        self._ending = self._streaks.iterated(number, harvest, cost) or self._ending

    def _refused(self, ending: str) -> None:
        """Drafts that were still waiting may come to cost less than was spared for them."""
        self._may_overlap = False
        self._ending = self._ending if self._is_early else ending


def _used_up(limit: str, because: str = "") -> str:
    return f"the {limit} budget allows no more{because}. It is a total for the project: a larger one continues"


def _waiting_drafts(archive: Archive) -> list[tuple[Draft, int]]:
    """Drafts that the budget had no room for wait here until it has."""
    admitted = Counter(candidate.iteration for candidate in archive.candidates.values())
    return [(draft, i.number) for i in archive.iterations for draft in i.drafts[admitted[i.number] :]]
