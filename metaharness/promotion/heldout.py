"""One look at the held-out episodes: record the finalists and the rule, run them, and decide."""

import logging
from collections.abc import Container, Sequence

from metaharness.archive.findings import memorisation_of
from metaharness.archive.heldout import marks_of
from metaharness.archive.lookup import find_candidate
from metaharness.archive.promotions import add_look, promoted_candidate
from metaharness.archive.store import Archive
from metaharness.core.config import PromotionConfig
from metaharness.core.errors import UserError
from metaharness.core.records import Candidate, Look, Result, Rule
from metaharness.evaluation.audit.seal import refuse_broken_seal
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.evaluator import Evaluator
from metaharness.promotion.early_stop import EarlyStop, first_episodes
from metaharness.promotion.error_budget import Allowance, next_allowance

logger = logging.getLogger(__name__)


def incumbent(archive: Archive) -> Candidate:
    """Return the harness to beat: the promoted one, or else the seed."""
    return promoted_candidate(archive) or find_candidate(archive, "seed")


def no_heldout_error() -> UserError:
    """Return the error for a command that needs held-out episodes, in a project that has none."""
    fix = (
        "`metaharness export best DIR` writes out the best candidate on the search split. To prove a gain, add "
        "episodes that no proposer has seen, and hold them out under [task]."
    )
    return UserError("the project has no held-out split, so nothing can be tested or promoted", fix)


def open_look(archive: Archive, data: TaskData, config: PromotionConfig, finalists: Sequence[Candidate]) -> Look:
    """Record a new look. From here on its share of the error budget is spent, even if it is never finished."""
    refuse_broken_seal(data.seal_check, archive)
    allowance = next_look_allowance(archive, data)
    look = Look(
        number=len(archive.all_looks) + 1,
        study=archive.study.id,
        incumbent=incumbent(archive).id,
        finalists=[candidate.id for candidate in finalists],
        episodes=data.heldout_digest,
        rule=config.rule,
        units={item.id: item.unit for item in data.splits.items["heldout"]},
        trials=data.trials,
        pass_rate=data.scale.pass_rate,
        fresh=allowance.ordinal == 1,
        level=allowance.level,
        ordinal=allowance.ordinal,
        marks=sorted(data.heldout_marks),
        waits=config.promote == "ask",
    )
    add_look(archive, look)
    logger.info("Opened look %d, with %d finalists against %s", look.number, len(finalists), look.incumbent)
    return look


async def finish_look(evaluator: Evaluator, look: Look, *, stop_early: bool = False) -> None:
    """Run whatever the look still lacks, and record it again with its verdicts.

    With `stop_early`, a finalist that can no longer win is not run to the end.
    """
    from metaharness.promotion.decision import decide  # NumPy and SciPy are slow to load

    archive = evaluator.archive
    refuse_broken_seal(evaluator.data.seal_check, archive)
    results = {look.incumbent: await run_on_heldout(evaluator, archive.candidates[look.incumbent])}
    rule = EarlyStop(look, results[look.incumbent], evaluator.data.task.scale)
    stopped = {}
    memorised = {}
    for finalist in (archive.candidates[candidate_id] for candidate_id in look.finalists):
        episodes = None
        if stop_early and (units := await _run_until_stopped(evaluator, finalist, rule)):
            stopped[finalist.id] = units
            episodes = first_episodes(look, units)
        results[finalist.id] = await run_on_heldout(evaluator, finalist, episodes=episodes)
        memorised[finalist.id] = memorisation_of(archive, finalist)

    look = look.model_copy(update={"stopped": stopped})
    if evaluator.runtime.config.promotion.promote == "ask":  # this may have been set since the look was opened
        look = look.model_copy(update={"waits": True})
    add_look(archive, decide(look, results, evaluator.data.task.scale, memorised))
    logger.info("Finished look %d", look.number)


async def _run_until_stopped(evaluator: Evaluator, finalist: Candidate, rule: EarlyStop) -> int | None:
    """Run a finalist from checkpoint to checkpoint. Return after how many units it stops, or None if it does not."""
    if not evaluator.missing_runs(finalist, "heldout"):  # an earlier look has paid for them all
        return None
    for units in rule.checkpoints:
        if rule.may_stop(evaluator.archive.results(finalist, "heldout"), units):  # else there is no need to wait here
            await run_on_heldout(evaluator, finalist, episodes=first_episodes(rule.look, units))
            if rule.stops(evaluator.archive.results(finalist, "heldout"), units):
                return units
    return None


async def run_on_heldout(
    evaluator: Evaluator, candidate: Candidate, *, prepare: bool = False, episodes: Container[str] | None = None
) -> list[Result]:
    """Run a candidate on the held-out episodes that it lacks. Return all its results there, in the order of the runs.

    `prepare` and `episodes` are passed on to `Evaluator.evaluate_split`.
    """
    async with evaluator.runtime.budget.deadline("heldout"):
        await evaluator.evaluate_split(candidate, "heldout", prepare=prepare, episodes=episodes)
    stored = evaluator.archive.results(candidate, "heldout")
    # The groups are taken from the data as it is now, because a row that was added since may have joined two of them.
    return [
        stored[item.id, trial].model_copy(update={"group_id": item.unit})
        for item, trial in evaluator.data.runs("heldout")
        if episodes is None or item.id in episodes
    ]


def latest_look(archive: Archive, data: TaskData, rule: Rule) -> Look | None:
    """Return this study's latest look, unless the episodes, the incumbent, the rule or `combine` have changed since.

    A rule or a measure that is chosen after the results are known is another try, and pays for a look of its own.
    """
    looks = archive.looks
    if not looks:
        return None
    look = looks[-1]
    is_same_test = look.rule == rule and look.pass_rate == data.scale.pass_rate
    if is_same_test and look.episodes == data.heldout_digest and look.incumbent == incumbent(archive).id:
        return look
    return None


def look_to_complete(archive: Archive, data: TaskData, rule: Rule) -> Look | None:
    """Return the latest look if it is unfinished, or if it had no winner and some of its runs were unavailable.

    Filling in those runs is still the same test, so it needs no new look.
    """
    look = latest_look(archive, data, rule)
    if look is None or not look.verdicts:
        return look
    has_unavailable_runs = any(totals.unavailable for totals in look.totals.values())
    return look if has_unavailable_runs and not look.winner else None


def next_look_allowance(archive: Archive, data: TaskData) -> Allowance:
    """Return the next look's allowance. The looks of every study count, as a new model does not make episodes new."""
    earlier = ((look, marks_of(archive, look)) for look in archive.all_looks.values())
    return next_allowance(earlier, data.heldout_marks)
