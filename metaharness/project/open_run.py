"""`run`."""

import math
from dataclasses import dataclass

from metaharness.archive.runs import RunFolder, TraceWriter
from metaharness.core.config import BudgetConfig
from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.events import Activity, Notice
from metaharness.core.interrupts import run_to_end
from metaharness.core.records import Json
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.open_run import EnoughCallsError, OpenRun, Sink
from metaharness.models.gateway import check_priced
from metaharness.project.state import Project
from metaharness.search.seeding import add_seeds
from metaharness.tasks.splits import Item


@dataclass(frozen=True)
class Order:
    """`calls` and `allowance` are for this command, on top of what is spent already."""

    candidate: str
    name: str | None
    episode: str | None
    calls: int | None
    allowance: BudgetConfig


def run(project: Project, order: Order, watch: Sink) -> str:
    """Says how it ended. `watch` gets each event once it is on disk."""
    task = project.task()
    seeds = project.seeds(task)
    is_seed = order.candidate in ("seed", *(seed.name for seed in seeds))  # it need not be in the archive yet
    named = None if is_seed else project.archive().find(order.candidate)
    folder = RunFolder.named(project.layout, order.name or (named.name if named else order.candidate))
    if order.allowance.usd is not None and project.config.model:
        check_priced(project.config.model, "model")
    here = project.config.search.model_copy(update={"executor": "local"})
    project.config = project.config.model_copy(update={"search": here})

    async def work() -> str:
        async with project.bench("run", task, project.limits(), seeds) as bench:
            in_study = dict(zip((seed.name for seed in seeds), add_seeds(bench, seeds), strict=True))
            candidate = named or in_study.get(order.candidate) or bench.archive.find("seed")
            item = _episode(bench, folder, order.episode)
            narrowed = _narrow(bench, order)

            def add(event: dict[str, Json]) -> None:
                trace.add(event)
                watch(event)

            async with OpenRun(bench, candidate, item, add) as runner:
                trace, place = TraceWriter(folder), folder.path.relative_to(project.root)
                bench.emit(Notice(f"{'Going on with' if trace.count else 'Starting'} the run in {place}/."))
                bench.emit(Activity(f"{candidate.id} {candidate.name}: running"))
                try:
                    async with bench.budget.deadline("run"):
                        await runner.play(folder.world, math.inf if order.calls is None else order.calls)
                except EnoughCallsError:
                    return "Stopped at --calls. The same command goes on."
                except BudgetExhaustedError as error:
                    if error.limit not in narrowed:
                        raise
                    return f"Stopped at --{error.limit}. The same command goes on."
                finally:
                    trace.sync()
            return f"{candidate.name} has answered."

    return run_to_end(work())


def _episode(bench: Bench, folder: RunFolder, wanted: str | None) -> Item:
    """A sealed id gets the same answer as one that does not exist."""
    begun, items = folder.episode, bench.splits.items["search"] + bench.splits.items["train"]
    another = "Start another run with --name."
    if begun and wanted and not begun.startswith(wanted):
        raise UserError(f"the run {folder.path.name} is on the episode {begun}", another)
    found = [item for item in items if item.id.startswith(begun or wanted or items[0].id)]
    if begun and not found:
        raise UserError(f"the run {folder.path.name} was on the episode {begun}, which the task has lost", another)
    if len({item.id for item in found}) != 1:
        problem = f"there are {len(found) or 'no'} search or train episodes whose id starts with {wanted!r}"
        raise UserError(problem, "`metaharness show seed --episodes` lists those that were run.")
    return found[0]


def _narrow(bench: Bench, order: Order) -> list[str]:
    """Lower the budget to the command's allowance. Returns the limits that this has lowered."""
    budget = bench.budget
    caps = {
        limit: getattr(budget.spent, limit) + amount
        for limit, amount in order.allowance.model_dump(exclude_none=True).items()
        if amount < budget.left(limit, "run")
    }
    budget.limits = limits = budget.limits.model_copy(update=caps)
    unlimited = all(limit is None for limit in (limits.usd, limits.tokens, limits.time, order.calls))
    if unlimited and bench.gateway and not bench.gateway.prices.free:
        bench.emit(Notice("Nothing limits what this run spends. Ctrl-C stops it, and --usd sets a limit."))
    elif not caps and order.calls is None and not unlimited:
        bench.emit(Notice("This run may use all of the project's budget, and keeps none back for held-out."))
    return list(caps)
