"""One run of the proposer, from its brief to its record."""

import itertools

from metaharness.archive.notes import merged, read_notes, record_iteration
from metaharness.core.errors import HarnessError, InfrastructureError, UnavailableError
from metaharness.core.events import Activity
from metaharness.core.records import Cost, Iteration
from metaharness.evaluation.bench import Bench
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import Proposer, ProposerResult
from metaharness.proposers.workspace import prepare_workspace, resumable
from metaharness.search.intake import as_draft


def free_numbers(bench: Bench, count: int) -> list[int]:
    """Proposers that run at once go on record as they end, so a kill can leave a gap, which is filled first."""
    taken = {iteration.number for iteration in bench.archive.iterations}
    return list(itertools.islice((number for number in itertools.count(1) if number not in taken), count))


async def iterate(
    bench: Bench, proposer: Proposer, proposer_model: Gateway | None, number: int, wanted: int, paid: Cost
) -> tuple[ProposerResult, Cost] | None:
    """Returns what it made and cost, with `paid` added, or None if there is nothing left to propose."""
    archive, settings = bench.archive, bench.config.proposer
    bench.emit(Activity(f"iteration {number}: the {settings.kind} proposer is at work"))
    workspace = resumable(bench, prepare_workspace(bench, number, wanted))
    for _ in range(2):  # a second try reuses the replies of the first
        with bench.budget.billing() as bill:
            harvest = await proposer.propose(workspace)
        if not (harvest and harvest.disturbed and isinstance(harvest.failure, HarnessError)):
            break
    if harvest is None:
        return None
    if isinstance(harvest.failure, InfrastructureError):
        harvest.failure = await _blamed(harvest.failure, proposer_model)
    cost = sum(bill, paid)
    iteration = Iteration(
        number=number,
        study=archive.study.id,
        proposer=settings.kind,
        drafts=[as_draft(bench, proposal, settings.kind) for proposal in harvest.proposals],
        files_read=harvest.files_read,
        failure=str(harvest.failure or ""),
        evidence=settings.evidence,
        cost=Cost(input_tokens=cost.tokens, usd=None if bench.budget.unpriced else cost.usd),
    )
    notes = None if harvest.notes is None else merged(workspace.notes, read_notes(archive), harvest.notes, number)
    record_iteration(archive, iteration, notes)
    return harvest, cost


async def _blamed(failure: InfrastructureError, proposer_model: Gateway | None) -> HarnessError:
    """An outage is raised: with no record of the iteration, the same command takes it up where it stopped.

    If the model answers another request, this conversation is at fault, and would only fail again.
    """
    if not isinstance(failure, UnavailableError):
        raise failure
    if proposer_model and await proposer_model.works("proposer"):
        return HarnessError(failure.problem)
    fix = "Run the same command again when it is back; the iteration goes on from where it is."
    raise InfrastructureError(f"the proposer cannot work: {failure.problem}", fix)
