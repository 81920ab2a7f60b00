"""The equal-cost control for a task that grades a world or a folder, where there is no answer to vote on.

The seed makes several attempts at each held-out episode, a model selects one, and that attempt's score counts.
"""

import asyncio
from collections import deque
from collections.abc import Sequence

from metaharness.archive.lookup import find_candidate
from metaharness.archive.totals import compute_totals
from metaharness.core.errors import BudgetExhaustedError, UnavailableError
from metaharness.core.events import Activity
from metaharness.core.records import Candidate, Control, Cost, Result, Totals
from metaharness.core.records.promotion import Selection
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.evaluator import Evaluator
from metaharness.evaluation.outage import OutageDetector
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway
from metaharness.promotion.controls import MOST_SAMPLES, cost_ratio, record_control, record_single_run, sample_seed
from metaharness.promotion.heldout import run_on_heldout
from metaharness.promotion.selector import Attempts, Selector

_CHARACTERS_PER_TOKEN = 4
_ESTIMATE_RUNS = 20  # the seed's runs from which the selector's cost is estimated


async def compare_with_best_of_n(evaluator: Evaluator, winner: Candidate, gateway: Gateway) -> Control:
    """Compare the winner with the best of several attempts of the seed, as the model behind `gateway` selects it."""
    seed = find_candidate(evaluator.archive, "seed")
    scale = evaluator.data.scale
    winner_results = await run_on_heldout(evaluator, winner)
    seed_results = await run_on_heldout(evaluator, seed)
    winner_totals = compute_totals(winner_results, scale)
    if cost_ratio(winner_totals, compute_totals(seed_results, scale)) <= 1:
        return record_single_run(evaluator, "best_of_n", winner, winner_results, seed_results)

    selector = Selector(gateway, evaluator.runtime.config.task.description)
    count = _count_attempts(evaluator, selector, gateway, winner_totals, seed_results)
    # A pass rate asks whether trials agree, so each trial needs attempts of its own. For a mean, one set serves all.
    set_count = evaluator.data.trials if scale.pass_rate else 1
    samples = await sample_seed(evaluator, gateway, seed, count * set_count)
    sets = {
        (episode, trial): runs[trial * count : (trial + 1) * count]
        for episode, runs in samples.items()
        for trial in range(set_count)
    }
    selections = dict(zip(sets, await _select_in_each(evaluator, selector, list(sets.values())), strict=True))

    selected = []
    for result in winner_results:
        key = (result.episode, result.trial % set_count)
        selected.append(_selected_run(sets[key], selections[key]))
    made = {f"{episode}-{trial}": selection for (episode, trial), selection in selections.items() if selection}
    notes = _notes(list(made.values()), len(selections))
    if made and cost_ratio(winner_totals, compute_totals(selected, scale)) > 1:
        notes.append(f"The seed's {count} attempts and the selector cost less than {winner.name}.")
    setting = f"seed, best of {count}"
    return record_control(evaluator, "best_of_n", setting, winner_results, selected, " ".join(notes), made)


def _count_attempts(
    evaluator: Evaluator, selector: Selector, gateway: Gateway, winner: Totals, seed_results: Sequence[Result]
) -> int:
    """Return the fewest attempts that, with the selector's call, are expected to cost as much as the winner.

    The call is estimated from the length of the seed's own held-out runs, without the selector's reply.
    """
    scored = [result for result in seed_results if result.score is not None]
    seed = compute_totals(scored, evaluator.data.scale)
    examples = [Attempts.read([evaluator.archive.trace(run)], evaluator.data.task) for run in scored[:_ESTIMATE_RUNS]]
    for count in range(2, MOST_SAMPLES):
        repeated = [Attempts(one.input, one.steps * count, one.endings * count) for one in examples]
        tokens = sum(map(selector.prompt_characters, repeated)) // (len(repeated) * _CHARACTERS_PER_TOKEN)
        call = gateway.prices.worst(tokens, 0)
        usd = None if seed.usd is None else count * seed.usd + (call.usd or 0)
        control = seed.model_copy(update={"tokens": count * seed.tokens + call.tokens, "usd": usd})
        if cost_ratio(winner, control) <= 1:
            return count
    return MOST_SAMPLES


async def _select_in_each(
    evaluator: Evaluator, selector: Selector, sets: Sequence[Sequence[Result]]
) -> list[Selection | None]:
    """Return the selection in each set of attempts, or None if an attempt or the selector was unavailable.

    Every reply is cached, so a command that stopped goes on to the same selections, and pays for none twice.
    """
    runtime = evaluator.runtime
    outages = OutageDetector(runtime, "heldout")
    selections: list[Selection | None] = [None] * len(sets)
    queue = deque(place for place, runs in enumerate(sets) if all(run.score is not None for run in runs))
    budget_errors: list[BudgetExhaustedError] = []

    async def work() -> None:
        while queue and not budget_errors:
            place = queue.popleft()
            runs = sets[place]
            runtime.emit(Activity("held-out selector", len(sets) - len(queue) - 1, len(sets)))
            traces = await asyncio.to_thread(list, map(evaluator.archive.trace, runs))
            scope = ["selector", runs[0].episode, runs[0].trial]
            caller = Caller("heldout", evaluator.archive.replies("heldout"), scope=scope)
            try:
                selections[place] = await selector.select(Attempts.read(traces, evaluator.data.task), caller)
            except UnavailableError:
                await outages.check()
            except BudgetExhaustedError as error:
                budget_errors.append(error)  # raised later: the calls under way are paid for

    async with runtime.budget.deadline("heldout"), task_group() as group:
        for _ in range(runtime.parallel_episodes):
            group.create_task(work())
    if budget_errors:
        raise budget_errors[0]
    return selections


def _selected_run(runs: Sequence[Result], selection: Selection | None) -> Result:
    """Return the selected attempt, at the cost of all the attempts and of the selector. With none, it has no score."""
    if selection is None:
        return runs[0].model_copy(update={"status": "unavailable", "score": None})
    cost = sum((run.cost for run in runs), Cost()) + selection.cost
    return runs[selection.attempt - 1].model_copy(update={"cost": cost})


def _notes(selections: Sequence[Selection], total: int) -> list[str]:
    """Say where the selector had less to go on than it should. `total` includes the sets with no selection."""
    causes = [selection.cause for selection in selections]
    notes = []
    if set(causes) == {"identical"}:
        notes.append("The seed's attempts never differed, so a selector could not help it.")
    if count := causes.count("no_choice"):
        notes.append(f"The selector made no usable choice {count} times in {total}, and the first attempt counted.")
    if count := sum(selection.was_shortened for selection in selections):
        notes.append(f"The selector read only parts of long attempts {count} times in {total}.")
    if count := total - len(selections):
        notes.append(f"An attempt or the selector was unavailable {count} times in {total}. Run `controls` again.")
    return notes
