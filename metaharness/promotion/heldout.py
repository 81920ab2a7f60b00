"""One look at the held-out episodes: fix the finalists and the rule, run them, decide."""

from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Look, Result
from metaharness.evaluation.audit.seal import refuse_broken_seal
from metaharness.evaluation.bench import Bench, Setting
from metaharness.evaluation.evaluator import Evaluation
from metaharness.promotion.error_budget import Allowance, next_allowance


def incumbent(archive: Archive) -> Candidate:
    return archive.promoted or archive.find("seed")


def last_look(bench: Bench) -> Look | None:
    """The latest look, unless the episodes, the incumbent or the rule have changed since.

    A rule that is chosen after the results are known is another try, and has to pay for a look of its own.
    """
    if not (looks := bench.archive.looks):
        return None
    now = bench.heldout_runs, incumbent(bench.archive).id, bench.config.promotion.rule
    return looks[-1] if (looks[-1].episodes, looks[-1].incumbent, looks[-1].rule) == now else None


def look_to_complete(bench: Bench) -> Look | None:
    """The last look, if it is unfinished or lacks unavailable episodes. Filling those in is the same test."""
    look = last_look(bench)
    gaps = look and not look.winner and any(totals.unavailable for totals in look.totals.values())
    return look if look and (gaps or not look.verdicts) else None


def allowance_for(setting: Setting) -> Allowance:
    """That of the next look. Those of every study count: a new model or grader does not make the episodes new."""
    archive = setting.archive
    return next_allowance(
        ((look, archive.marks_of(look)) for look in archive.all_looks.values()), setting.heldout_marks
    )


def open_look(bench: Bench, finalists: Sequence[Candidate]) -> Look:
    archive, allowance = bench.archive, allowance_for(bench)
    refuse_broken_seal(bench.seal_check, archive)
    look = Look(
        number=len(archive.all_looks) + 1,
        study=archive.study.id,
        incumbent=incumbent(archive).id,
        finalists=[candidate.id for candidate in finalists],
        episodes=bench.heldout_runs,
        rule=bench.config.promotion.rule,
        units={item.id: item.unit for item in bench.splits.items["heldout"]},
        trials=bench.config.search.trials,
        fresh=allowance.ordinal == 1,
        level=allowance.level,
        ordinal=allowance.ordinal,
        marks=sorted(bench.heldout_marks),
        waits=bench.config.promotion.promote == "ask",
    )
    archive.add_look(look)
    return look


def heldout_results(setting: Setting, candidate: Candidate) -> list[Result]:
    """In the order of the runs. A row that was added since may have joined two units into one."""
    found = setting.archive.results(candidate, "heldout")
    return [found[item.id, trial].model_copy(update={"group_id": item.unit}) for item, trial in setting.runs("heldout")]


async def finish_look(bench: Bench, look: Look) -> None:
    from metaharness.promotion.decision import decide

    archive = bench.archive
    refuse_broken_seal(bench.seal_check, archive)
    runners = [archive.candidates[identifier] for identifier in (look.incumbent, *look.finalists)]
    for candidate in runners:
        async with bench.budget.deadline("heldout"):
            await Evaluation(bench, candidate, "heldout").on_sealed()
    results = {candidate.id: heldout_results(bench, candidate) for candidate in runners}
    memorised = {candidate.id: archive.memorised(candidate) for candidate in runners}
    look = look.model_copy(update={"waits": look.waits or bench.config.promotion.promote == "ask"})
    archive.add_look(decide(look, results, bench.task.scale, memorised))
