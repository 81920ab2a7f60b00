"""An iteration is one run of the proposer, from its brief to the record of the drafts that it handed in."""

import itertools
import logging
from collections import Counter
from dataclasses import dataclass
from statistics import median

from metaharness.archive.notes import merge_notes, read_notes, record_iteration
from metaharness.archive.store import Archive
from metaharness.core.errors import HarnessError, InfrastructureError, MetaharnessError, UnavailableError
from metaharness.core.events import Activity
from metaharness.core.records import Cost, Draft, Iteration
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.runtime import Runtime
from metaharness.models.budget import Amounts
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import Proposer, ProposerResult, Workspace
from metaharness.proposers.workspace import WorkspaceBuilder
from metaharness.proposers.workspace.summaries import write_summaries
from metaharness.search.intake import Intake

logger = logging.getLogger(__name__)

_RECENT_ITERATIONS = 5  # The next iteration is expected to cost what so many before it did.
_HURRIED_SHARE = 0.25  # A proposer that is hurried gets at least this share of what it usually spends,
_FEWEST_INPUT_TOKENS = 12_000  # and enough to read the brief and a few files,
_FEWEST_OUTPUT_TOKENS = 4000  # and to write one proposal.


@dataclass(frozen=True)
class IterationReport:
    """What an iteration came to. It can have both proposals and a failure."""

    number: int
    proposals: int
    cost: Cost
    failure: MetaharnessError | None


@dataclass(frozen=True)
class WaitingDraft:
    """A draft that has not become a candidate yet, with the number of the iteration that made it."""

    draft: Draft
    iteration: int


def waiting_drafts(archive: Archive) -> list[WaitingDraft]:
    """Return the drafts that wait to be admitted, in order. Those that the budget had no room for are among them."""
    admitted = Counter(candidate.iteration for candidate in archive.candidates.values())
    waiting = []
    for iteration in archive.iterations:
        for draft in iteration.drafts[admitted[iteration.number] :]:
            waiting.append(WaitingDraft(draft, iteration.number))
    return waiting


class ProposerIterations:
    """Runs the proposer, and records each iteration. `gateway` leads to the proposer's model, if it has one."""

    def __init__(
        self,
        archive: Archive,
        data: TaskData,
        runtime: Runtime,
        intake: Intake,
        proposer: Proposer,
        gateway: Gateway | None,
    ) -> None:
        self._archive = archive
        self._task_description = data.task.description
        self._config = runtime.config.proposer
        self._budget = runtime.budget
        self._emit = runtime.emit
        self._workspaces = WorkspaceBuilder(runtime.config, data, archive, runtime.budget)
        self._intake = intake
        self._proposer = proposer
        self._gateway = gateway

    def free_numbers(self, count: int) -> list[int]:
        """Return the lowest `count` iteration numbers that are not on record.

        Proposers that run at once are recorded as they end, so a kill can leave a gap, which is filled first.
        """
        taken = {iteration.number for iteration in self._archive.iterations}
        free = (number for number in itertools.count(1) if number not in taken)
        return list(itertools.islice(free, count))

    @property
    def is_paid(self) -> bool:
        """Whether the proposer calls a model."""
        return self._gateway is not None

    def usual_cost(self) -> Amounts | None:
        """Return the median cost of this proposer's latest iterations, or None if it has had none."""
        costs = self._recent_costs()
        if not costs:
            return None
        return Amounts(usd=median(cost.usd for cost in costs), tokens=median(cost.tokens for cost in costs))

    def cost_to_finish(self) -> Amounts:
        """Return what must be left for the proposer, if the next iteration is to end with a proposal."""
        (number,) = self.free_numbers(1)
        was_begun = self._archive.layout.transcript(number).exists()  # Its replies so far are paid for.
        if self._gateway is None or was_begun:
            return Amounts()
        prices = self._gateway.prices
        if self._config.can_be_hurried:
            shortest = Amounts.of(prices.worst(_FEWEST_INPUT_TOKENS, _FEWEST_OUTPUT_TOKENS))
            return Amounts.largest([shortest, (self.usual_cost() or Amounts()) * _HURRIED_SHARE])
        most_expensive = Amounts.largest(self._recent_costs())
        if not most_expensive.tokens:
            return Amounts()
        last_reservation = prices.worst(self._budget.largest_proposer_prompt, _FEWEST_OUTPUT_TOKENS)
        return most_expensive + Amounts.of(last_reservation)

    def _recent_costs(self) -> list[Amounts]:
        iterations = [iteration for iteration in self._archive.iterations if iteration.proposer == self._config.kind]
        return [Amounts.of(iteration.cost) for iteration in iterations[-_RECENT_ITERATIONS:] if iteration.cost]

    async def write_summaries(self) -> Cost:
        """Summarise the new candidates' traces, if the proposer reads summaries. Return what that cost."""
        with self._budget.billing() as costs:
            if self._gateway and self._config.evidence == "summaries":
                await write_summaries(self._archive, self._task_description, self._gateway, self._emit)
        return sum(costs, Cost())

    async def run(self, number: int, wanted: int, extra_cost: Cost) -> IterationReport | None:
        """Ask the proposer for `wanted` proposals, and record them. Return None if it has nothing left to propose.

        `extra_cost` was spent beforehand, and is recorded as part of this iteration's cost.
        """
        logger.info("Starting iteration %d, for %d proposals", number, wanted)
        self._emit(Activity(f"iteration {number}: the {self._config.kind} proposer is at work"))
        workspace = self._workspaces.for_iteration(number, wanted)
        result, cost = await self._propose(workspace)
        if result and result.disturbed and isinstance(result.failure, HarnessError):
            logger.info("Iteration %d was disturbed, and is tried again", number)
            result, cost = await self._propose(workspace)  # this reuses the first try's replies, and counts their cost
        if result is None:
            return None

        failure = result.failure
        if isinstance(failure, InfrastructureError):
            failure = await self._blame_iteration_or_raise(failure)
        report = IterationReport(number, len(result.proposals), extra_cost + cost, failure)
        self._record(report, result, workspace)
        logger.info("Iteration %d made %d proposals", number, report.proposals)
        return report

    async def _propose(self, workspace: Workspace) -> tuple[ProposerResult | None, Cost]:
        with self._budget.billing() as costs, self._budget.proposing():
            result = await self._proposer.propose(workspace)
        return result, sum(costs, Cost())

    async def _blame_iteration_or_raise(self, failure: InfrastructureError) -> HarnessError:
        """Decide whether a failure is an outage, or the fault of this one iteration.

        If the model answers another request, this conversation is at fault and would only fail again. An outage is
        raised. The iteration is then not on record, so the same command takes it up where it stopped.
        """
        if not isinstance(failure, UnavailableError):
            raise failure
        if self._gateway and await self._gateway.works("proposer"):
            return HarnessError(failure.problem)
        fix = "Run the same command again when it is back. The iteration will go on from where it stopped."
        raise InfrastructureError(f"the proposer cannot work: {failure.problem}", fix)

    def _record(self, report: IterationReport, result: ProposerResult, workspace: Workspace) -> None:
        kind = self._config.kind
        iteration = Iteration(
            number=report.number,
            study=self._archive.study.id,
            proposer=kind,
            drafts=[self._intake.store_draft(proposal, kind) for proposal in result.proposals],
            files_read=result.files_read,
            failure=str(report.failure or ""),
            evidence=self._config.evidence,
            # The budget counts tokens without telling input from output, and only their sum is ever read back.
            cost=Cost(input_tokens=report.cost.tokens, usd=None if self._budget.unpriced else report.cost.usd),
            smoke_episodes=result.smoke_episodes,
        )
        notes = None
        if result.notes is not None:  # another iteration may have changed the notes in the meantime
            notes = merge_notes(workspace.notes, read_notes(self._archive), result.notes, report.number)
        record_iteration(self._archive, iteration, notes)
