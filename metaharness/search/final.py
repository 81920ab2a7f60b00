"""The end of a search: which candidates meet the held-out episodes."""

from collections.abc import Sequence

from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.events import Notice
from metaharness.core.records import Candidate, Split
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import Evaluation
from metaharness.promotion.heldout import finish_look, incumbent, last_look, look_to_complete, open_look
from metaharness.search.finalists import finalists, obstacle, shortlist
from metaharness.search.forecast import affordable
from metaharness.search.frontier import frontier
from metaharness.search.reevaluation import carry


async def judge_frontier(bench: Bench) -> None:
    """Takes no look, and so spends none of the error budget, unless there is a new finalist."""
    archive, config = bench.archive, bench.config
    if not _has_scored_incumbent(bench):
        return
    if look := look_to_complete(bench):
        await finish_look(bench, look)
    await _rebase_finalists(bench)
    for candidate in frontier(archive, config.search.objectives):
        if reason := obstacle(archive, config, candidate):
            named = f"`metaharness heldout {candidate.id}` tests it all the same."
            bench.emit(Notice(f"{candidate.name} is no finalist, as {reason}. {named}"))
    split: Split = "selection" if archive.study.selection_episodes else "search"
    if split == "selection" and len(listed := shortlist(bench)) > 1:
        for candidate in listed:
            async with bench.budget.deadline(split):
                await Evaluation(bench, candidate, split).on_sealed()
    wanted = finalists(bench, split)
    if not wanted and look:
        return
    if not wanted:
        holder = incumbent(bench.archive).name
        bench.emit(Notice(f"No new frontier candidate is ahead of {holder} on {split}, so held-out was not run."))
        return
    chosen, limit = affordable(bench, wanted)
    if limit and not chosen:
        raise BudgetExhaustedError(limit)
    if limit:
        bench.emit(Notice(f"The {limit} budget covers held-out for {len(chosen)} of {len(wanted)} finalists."))
    await finish_look(bench, open_look(bench, chosen))


def _has_scored_incumbent(bench: Bench) -> bool:
    holder = incumbent(bench.archive)
    if bench.archive.status(holder) == "evaluated":
        return True
    bench.emit(Notice(f"The incumbent, {holder.name}, has no score in this study yet, so held-out was not run."))
    return False


async def _rebase_finalists(bench: Bench) -> None:
    """A verdict should be about what the user would ship: the candidate's changes on their latest seed."""
    tried = set[str]()
    while untried := [candidate for candidate in finalists(bench) if candidate.id not in tried]:
        tried.add(untried[0].id)
        try:
            await carry(bench, untried[:1])
        except BudgetExhaustedError as stop:
            bench.emit(Notice(f"The {stop.limit} budget cannot pay to score {untried[0].name} on the latest seed."))
            return


async def judge_named(bench: Bench, named: Sequence[Candidate]) -> None:
    archive = bench.archive
    if not _has_scored_incumbent(bench):
        return
    chosen = list({candidate.id: candidate for candidate in named if candidate != incumbent(archive)}.values())
    if not chosen and archive.promoted:
        bench.emit(Notice(f"{named[0].name} is promoted already."))
        return
    if not chosen:
        raise UserError(f"{named[0].name} is the incumbent", "Name a candidate to compare with it.")
    for candidate in chosen:
        if archive.status(candidate) != "evaluated":
            fix = "`metaharness list` shows the candidates that are."
            if archive.status(candidate) == "raced_out":
                fix = f"It was stopped early. `metaharness reevaluate {candidate.id}` runs the rest."
            raise UserError(f"{candidate.name} is not evaluated on the search split", fix)
    look = last_look(bench)  # the same comparison again reveals nothing, so it takes no new look
    if look is None or set(look.finalists) != {candidate.id for candidate in chosen}:
        if limit := affordable(bench, chosen)[1]:
            raise BudgetExhaustedError(limit)
        look = open_look(bench, chosen)
    await finish_look(bench, look)
