"""The search: propose, admit, evaluate, until the first limit of the budget is reached."""

import math

from metaharness.archive.notes import record_iteration
from metaharness.archive.store import Archive
from metaharness.errors import BudgetExhaustedError, HarnessError, InfrastructureError, UnavailableError, UserError
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import missing
from metaharness.events import Activity, Notice
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import Proposer
from metaharness.proposers.evidence import write_summaries
from metaharness.proposers.workspace import prepare_workspace, resumable
from metaharness.records import Candidate, Cost, Draft, Iteration
from metaharness.search.forecast import Forecast
from metaharness.search.intake import admit, as_draft, judge, judge_seed
from metaharness.trees import Tree

_BARREN_LIMIT = 3
_FRUITLESS_LIMIT = 20
_FRUITLESS_PAID_LIMIT = 5


class Search:
    """Every step reads its state from the archive, so running it again resumes it."""

    def __init__(self, bench: Bench, proposer: Proposer, mind: Gateway | None) -> None:
        self._mind = mind
        self._bench = bench
        self._archive = bench.archive
        self._proposer = proposer
        self._barren = 0
        self._fruitless = 0
        self._fruitless_paid = 0  # iterations
        self._proposer_stopped: BudgetExhaustedError | None = None

    async def run(self, seed: Tree) -> str:
        """Returns why the search ended."""
        try:
            await judge_seed(self._bench, seed)
            self._warn_of_small_budget()
            await self._finish_unfinished()
            while self._proposals_left() > 0:
                forecast = self._keep_back()
                self._bench.budget.require(forecast.evaluation, "search")
                if self._going_nowhere():
                    return f"none of the last {_FRUITLESS_LIMIT} proposals could be evaluated"
                if waiting := _next_draft(self._archive):
                    await self._evaluate(admit(self._bench, *waiting))
                elif self._proposer_stopped:
                    raise self._proposer_stopped
                elif self._fruitless_paid >= _FRUITLESS_PAID_LIMIT:
                    problem = (
                        f"{_FRUITLESS_PAID_LIMIT} paid iterations running gave no proposal that could be evaluated"
                    )
                    raise InfrastructureError(problem, "`metaharness list` says why. The same command tries again.")
                elif ending := await self._iterate(forecast):
                    return ending
            raise BudgetExhaustedError("candidates")
        except BudgetExhaustedError as stop:
            unpaid = ", as a proposer's call must fit at its worst case" * (stop is self._proposer_stopped)
            return (
                f"the {stop.limit} budget allows no more{unpaid}. It is a total for the project: a larger one continues"
            )

    def _proposals_left(self) -> float:
        limit = self._bench.budget.limits.candidates
        return math.inf if limit is None else limit - self._archive.proposed

    def _going_nowhere(self) -> bool:
        """Invalid and duplicate proposals may cost nothing, so that no other limit would ever be reached."""
        return self._fruitless >= _FRUITLESS_LIMIT and self._bench.budget.limits.candidates is None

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
        for candidate in self._archive.enrolled("pending", "evaluated"):
            unfinished = self._archive.status(candidate) == "pending" or missing(self._bench, candidate, "search")
            if unfinished and candidate != self._archive.seed:
                await self._evaluate(candidate)

    async def _evaluate(self, candidate: Candidate) -> None:
        try:
            if self._archive.status(candidate) in ("pending", "evaluated"):
                await judge(self._bench, candidate)
        except BudgetExhaustedError as stop:  # a cheaper candidate may still fit
            self._bench.emit(
                Notice(f"{candidate.id} {candidate.name}: pending; the {stop.limit} budget cannot pay for it.")
            )
        self._fruitless = 0 if self._archive.status(candidate) == "evaluated" else self._fruitless + 1
        self._fruitless_paid *= self._fruitless > 0

    async def _iterate(self, forecast: Forecast) -> str | None:
        """Run the proposer once, and put what it made on record. Returns why to stop, if there is a reason."""
        bench, archive, kind = self._bench, self._archive, self._bench.config.proposer.kind
        number = len(archive.iterations) + 1
        before = bench.budget.settled + bench.budget.reused
        if self._mind and bench.config.proposer.evidence == "summaries":
            with bench.budget.keeping(forecast.evaluation):
                await write_summaries(bench, self._mind)
        bench.emit(Activity(f"iteration {number}: the {kind} proposer is at work"))
        wanted = min(bench.config.proposer.proposals, self._proposals_left(), forecast.candidates_left()[0])
        workspace = resumable(bench, prepare_workspace(bench, number, max(1, int(wanted))))
        with bench.budget.keeping(forecast.evaluation):  # a proposal that cannot be evaluated is of no use
            harvest = await self._proposer.propose(workspace)
        if harvest is None:
            return "the tuner has tried every setting of the knobs"
        if isinstance(harvest.failure, InfrastructureError) and not harvest.proposals:
            harvest.failure = await self._blamed(harvest.failure)
        paid = bench.budget.settled + bench.budget.reused + before * -1
        self._fruitless_paid += paid.tokens > 0
        record_iteration(
            archive,
            Iteration(
                number=number,
                study=archive.study.id,
                proposer=kind,
                drafts=[as_draft(bench, proposal, kind) for proposal in harvest.proposals],
                files_read=harvest.files_read,
                failure=str(harvest.failure or ""),
                evidence=bench.config.proposer.evidence,
                cost=Cost(input_tokens=round(paid.tokens), usd=None if bench.budget.unpriced else max(0, paid.usd)),
            ),
            harvest.notes,
        )
        self._barren = 0 if harvest.proposals else self._barren + 1
        if isinstance(harvest.failure, BudgetExhaustedError):
            self._proposer_stopped = harvest.failure
            return None
        if isinstance(harvest.failure, InfrastructureError | UserError):
            raise harvest.failure
        if harvest.failure:
            bench.emit(Notice(f"Iteration {number}: {harvest.failure.problem}"))
        if self._barren < _BARREN_LIMIT:
            return None
        if harvest.failure or not archive.proposed:
            fix = f"See {archive.layout.transcript(number)}, correct [proposer], and run the same command again."
            raise InfrastructureError(f"the proposer made no proposal in {_BARREN_LIMIT} iterations running", fix)
        return "the proposer has no more proposals"

    async def _blamed(self, failure: InfrastructureError) -> HarnessError:
        """An outage is raised: with no record of the iteration, the same command takes it up where it stopped.

        If the model answers another request, this conversation is at fault, and would only fail again.
        """
        if not isinstance(failure, UnavailableError):
            raise failure
        if self._mind and await self._mind.works("proposer"):
            return HarnessError(failure.problem)
        fix = "Run the same command again when it is back; the iteration goes on from where it is."
        raise InfrastructureError(f"the proposer cannot work: {failure.problem}", fix)


def _next_draft(archive: Archive) -> tuple[Draft, int] | None:
    """Drafts that the budget had no room for wait here until it has."""
    for iteration in archive.iterations:
        admitted = sum(candidate.iteration == iteration.number for candidate in archive.candidates.values())
        if admitted < len(iteration.drafts):
            return iteration.drafts[admitted], iteration.number
    return None
