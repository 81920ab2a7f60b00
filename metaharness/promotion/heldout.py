"""One look at the held-out episodes: fix the finalists and the rule, run them, decide."""

from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.evaluation.bench import Bench, Setting
from metaharness.evaluation.evaluator import Evaluation
from metaharness.records import Candidate, Look, Result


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


def open_look(bench: Bench, finalists: Sequence[Candidate]) -> Look:
    """Looks are numbered across studies: a new model or grader does not make the episodes new."""
    archive = bench.archive
    results = archive.all_results
    used = {result.group_id for key in results if key[2] == "heldout" for result in results[key].values()}
    look = Look(
        number=len(archive.all_looks) + 1,
        study=archive.study.id,
        incumbent=incumbent(archive).id,
        finalists=[candidate.id for candidate in finalists],
        episodes=bench.heldout_runs,
        rule=bench.config.promotion.rule,
        units={item.id: item.unit for item in bench.splits.items["heldout"]},
        trials=bench.config.search.trials,
        fresh=not any(item.unit in used for item in bench.splits.items["heldout"]),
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
    runners = [archive.candidates[identifier] for identifier in (look.incumbent, *look.finalists)]
    for candidate in runners:
        async with bench.budget.deadline("heldout"):
            await Evaluation(bench, candidate, "heldout").on_sealed()
    results = {candidate.id: heldout_results(bench, candidate) for candidate in runners}
    memorised = {candidate.id: archive.memorised(candidate) for candidate in runners}
    look = look.model_copy(update={"waits": look.waits or bench.config.promotion.promote == "ask"})
    archive.add_look(decide(look, results, bench.task.scale, memorised))
