"""The search loop: propose, admit and score, until a stop condition holds."""

import asyncio
import logging

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Cost
from metaharness.evaluation.concurrency import task_group
from metaharness.models.budget import Amounts, Budget
from metaharness.search.batches import BatchScorer
from metaharness.search.forecast import BudgetPlanner, Forecast
from metaharness.search.intake import Intake
from metaharness.search.iterations import ProposerIterations, WaitingDraft, waiting_drafts
from metaharness.search.scoring import SearchScorer
from metaharness.search.stopping import Lacking, Stop, StopConditions

logger = logging.getLogger(__name__)

_ROUNDS_TO_START_EARLY = 2  # a round starts early only if the budget has room for so many


class SearchLoop:
    """Runs the search once the seeds have their scores. Its state is in the archive, so running it again resumes it."""

    def __init__(
        self,
        archive: Archive,
        budget: Budget,
        config: Config,
        emit: Listener,
        *,
        planner: BudgetPlanner,
        iterations: ProposerIterations,
        intake: Intake,
        scorer: SearchScorer,
        conditions: StopConditions,
    ) -> None:
        self._archive = archive
        self._budget = budget
        self._emit = emit
        self._planner = planner
        self._batches = BatchScorer(archive, planner, intake, scorer, conditions, emit)
        self._conditions = conditions
        self._rounds = _ProposerRounds(iterations, conditions, budget, config, emit)

    async def run(self) -> Stop:
        """Search until there is a reason to stop, and return it."""
        self._warn_of_small_budget()
        await self._batches.finish_interrupted()

        async with task_group() as group:
            while True:
                forecast = self._planner.reserve_for_heldout()
                if stop := self._conditions.check(forecast.candidate_cost):
                    break

                drafts = waiting_drafts(self._archive)
                self._rounds.start_if_needed(group, drafts, forecast)
                if drafts:
                    batch = self._batches.admit(drafts[0].iteration, forecast)
                    await self._batches.score(batch)
                elif self._rounds.is_running:
                    await self._rounds.wait()
                elif stop := self._rounds.stop:
                    break
        logger.info("The search stopped: %s (limit: %s)", stop.reason, stop.limit)
        return stop

    def _warn_of_small_budget(self) -> None:
        affordable, limit = self._planner.reserve_for_heldout().affordable_candidates()
        if affordable < min(2, self._conditions.candidate_limit.remaining):
            room = "only 1 more candidate" if affordable >= 1 else "no more candidates"
            stages = "the held-out stage" if self._budget.trim_reserve == Amounts() else "`trim` and the held-out stage"
            self._emit(Notice(f"After the reserve for {stages}, the {limit} budget has room for {room}."))


class _ProposerRounds:
    """Decides when the proposer runs. A round is the iterations that start together, `parallel` of them at most.

    A round normally starts when no draft is waiting. With `overlap` it starts early, as soon as the scoring reaches the
    drafts of the round before. `stop` is set once no further round may start.
    """

    def __init__(
        self, iterations: ProposerIterations, conditions: StopConditions, budget: Budget, config: Config, emit: Listener
    ) -> None:
        self.stop: Stop | None = None
        self._iterations = iterations
        self._conditions = conditions
        self._budget = budget
        self._config = config.proposer
        self._emit = emit
        self._may_overlap = config.search.overlap
        self._task: asyncio.Task[None] | None = None
        self._latest_numbers: list[int] | None = None  # the iterations of the latest round
        self._started_early = False
        self._wanted = 1  # the proposals that the round under way was asked for

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def wait(self) -> None:
        if self._task:
            await self._task

    def start_if_needed(self, group: asyncio.TaskGroup, drafts: list[WaitingDraft], forecast: Forecast) -> None:
        """Start a round in `group` if one is due. `drafts` are those that have not been admitted yet."""
        if not self.is_running:
            self._wanted = 1
        self._reserve_for_evaluation(forecast, len(drafts))
        if self.stop or self.is_running:
            return

        if stalled := self._conditions.patience.stop():
            if not drafts:  # a waiting draft is paid for, and may yet be a gain
                self.stop = stalled
            return

        affordable, _ = forecast.affordable_candidates()
        room = min(self._conditions.candidate_limit.remaining, affordable) - len(drafts)
        if drafts:
            # The scoring under way draws on the budget while its cost is still reserved, so an early round needs room
            # for one candidate more.
            early_room = min(room, affordable - len(drafts) - 1)
            if not self._may_start_early(drafts[0], early_room):
                return
        else:
            self._conditions.wasted_spending.raise_if_holds()
        self._started_early = bool(drafts)
        if limit := self._budget.short_of(self._iterations.cost_to_finish(), "proposer"):
            self._out_of_budget(self._conditions.stop_at_limit(limit, lacking=Lacking.ITERATION))
            return

        self._wanted = self._count_wanted(forecast, room)
        self._reserve_for_evaluation(forecast, len(drafts))
        self._task = group.create_task(self._run_round(self._wanted))

    def _reserve_for_evaluation(self, forecast: Forecast, waiting: int) -> None:
        """A proposal that cannot be scored is of no use, so the proposer may not spend what the scoring will need."""
        further = forecast.candidate_cost * (self._wanted - 1)
        # Time and episodes are kept for only one proposal, because we do not know how much of them a proposer takes.
        reserve = forecast.candidate_cost * (waiting + 1) + Amounts(usd=further.usd, tokens=further.tokens)
        self._budget.evaluation_reserve = reserve + forecast.proposal_margin + self._budget.headroom

    def _count_wanted(self, forecast: Forecast, room: float) -> int:
        """Return how many proposals to ask for: at most `room`, and as many as can be both written and scored."""
        per_iteration = self._config.proposals
        most = int(min(room, per_iteration * self._config.parallel))
        # With no iteration to go by, the proposer is taken to spend as much as the scoring of its proposals.
        iteration_cost = self._iterations.usual_cost()
        if iteration_cost is None:
            iteration_cost = forecast.candidate_cost * per_iteration if self._iterations.is_paid else Amounts()
        iteration_cost = Amounts.largest([iteration_cost, self._iterations.cost_to_finish()])
        for wanted in range(most, 1, -1):
            need = iteration_cost * min(wanted, self._config.parallel) + forecast.candidate_cost * (wanted - 1)
            if not self._budget.short_of(Amounts(usd=need.usd, tokens=need.tokens), "proposer"):
                return wanted
        return 1

    def _may_start_early(self, next_draft: WaitingDraft, room: float) -> bool:
        if not self._may_overlap or room < 1 or self._conditions.wasted_spending.holds:
            return False
        # Any waiting draft may become a finalist and enlarge the held-out reserve. So the last rounds wait their turn.
        usual_round = (self._iterations.usual_cost() or Amounts()) * self._config.parallel
        if self._budget.short_of(usual_round * _ROUNDS_TO_START_EARLY, "proposer"):
            return False
        return self._latest_numbers is None or next_draft.iteration in self._latest_numbers

    async def _run_round(self, wanted: int) -> None:
        """Run one round, and share out `wanted` proposals among its iterations."""
        numbers = self._iterations.free_numbers(min(self._config.parallel, wanted))
        self._latest_numbers = numbers
        try:
            summaries_cost = await self._iterations.write_summaries()
        except BudgetExhaustedError as error:
            self._out_of_budget(self._conditions.stop_at_limit(error.limit))
            return

        even_share, remainder = divmod(wanted, len(numbers))
        async with task_group() as group:
            for position, number in enumerate(numbers):
                share = even_share + 1 if position < remainder else even_share
                extra_cost = summaries_cost if position == 0 else Cost()
                group.create_task(self._run_iteration(number, min(self._config.proposals, share), extra_cost))

    async def _run_iteration(self, number: int, wanted: int, extra_cost: Cost) -> None:
        report = await self._iterations.run(number, wanted, extra_cost)
        if report is None:
            self.stop = self._conditions.stop_for_finished_proposer()
            return
        if isinstance(report.failure, BudgetExhaustedError):
            limit = report.failure.limit
            # Scoring its proposals may free a part of the reserves, and then `cost_to_finish` decides whether to go on.
            if report.proposals and limit in ("usd", "tokens"):
                self._conditions.observe_iteration(report)
            else:
                self._out_of_budget(self._conditions.stop_at_limit(limit, lacking=Lacking.PROPOSER_CALL))
            return
        if isinstance(report.failure, UserError):
            raise report.failure
        if report.failure:
            self._emit(Notice(f"Iteration {number}: {report.failure.problem}"))
        if stop := self._conditions.observe_iteration(report):
            self.stop = stop

    def _out_of_budget(self, stop: Stop) -> None:
        """Stop proposing, unless the round started early: the waiting drafts may cost less than was reserved."""
        self._may_overlap = False
        if not self._started_early:
            self.stop = stop
