"""Computes scores and held-out verdicts again, and compares them with the stored ones."""

from collections.abc import Iterator
from math import isclose

from metaharness.archive.promotions import proof_of
from metaharness.archive.store import Archive
from metaharness.core.config import TaskConfig
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.records import Json, Look, Result, Verdict, digest
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.study import grader_part
from metaharness.report.integrity.faults import CheckCounts, Fault, FaultKind, missing_result, run_fault
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import AttemptContext, Changes, Task
from metaharness.tasks.splits import Item


def can_regrade(archive: Archive, task: Task, config: TaskConfig) -> bool:
    """Return whether the stored answers can be graded again for free, with a right to expect the same scores.

    A world is gone once its episode ends, a judge must be paid, and a changed grader would give other scores.
    """
    is_same_grader = archive.study.parts["grader"] == grader_part(task)
    has_same_imports = archive.study.grader_imports in ("", task.imports_identity)
    calls_a_model = config.grader_model is not None or bool(config.models)
    needs_more_than_answer = task.has_world or task.reads_service_calls
    return is_same_grader and has_same_imports and not needs_more_than_answer and not calls_a_model


async def regrade(
    archive: Archive, data: TaskData, config: TaskConfig, sandbox: Sandbox, counts: CheckCounts
) -> list[Fault]:
    """Grade each answer of the current study again, and return a fault for each score that comes out different."""
    faults = []
    scores: dict[str, float | None] = {}  # Candidates often give the same answer, which is graded only once.
    for item, result in _answered_runs(archive, data):
        key = digest(result.episode, result.answer)
        if config.grades_artifacts and _may_have_artifacts(archive, result):
            continue  # Artifacts are not stored whole, so the run cannot be graded again.
        if key not in scores:
            try:
                scores[key] = await _grade(data.task, item, result.answer, sandbox)
            except UnavailableError:
                continue  # An outage is no fault of the archive.
        counts.scores_recomputed += 1
        score = scores[key]
        if score is None or not isclose(score, result.score or 0, rel_tol=1e-9, abs_tol=1e-12):
            faults.append(run_fault(FaultKind.WRONG_SCORE, result, "the grader now gives its answer another score"))
    return faults


def _may_have_artifacts(archive: Archive, result: Result) -> bool:
    try:
        return any("artifacts" in event for event in archive.trace(result))
    except (OSError, ValueError, TypeError):
        return True  # The trace is damaged, which the check of the traces reports.


def _answered_runs(archive: Archive, data: TaskData) -> Iterator[tuple[Item, Result]]:
    """Yield the current study's results that have an answer, for the episodes that the task still has."""
    items = {}
    for split_items in data.splits.items.values():
        items.update({item.id: item for item in split_items})
    for study, tree, split in archive.all_results:
        if study != archive.study.id:
            continue
        for result in archive.all_results[study, tree, split].values():
            if result.status == "ok" and result.episode in items:
                yield items[result.episode], result


async def _grade(task: Task, item: Item, answer: Json, sandbox: Sandbox) -> float | None:
    """Return the answer's score, or None if the grader refuses it."""
    attempt = task.new_attempt(item.episode, AttemptContext(sandbox))
    try:
        await attempt.open()
        grade = await attempt.grade(answer, Changes())
    except HarnessError:
        return None
    finally:
        await attempt.close()
    return grade.score


def check_verdicts(archive: Archive, data: TaskData, counts: CheckCounts) -> Iterator[Fault]:
    """Check that the verdicts of every look follow from its held-out results."""
    for look in archive.all_looks.values():
        if not look.verdicts:
            continue
        # Before format 3 a look did not list its episodes. If they are the present ones, the task's data can.
        if not look.units and look.study == archive.study.id and look.episodes == data.heldout_digest:
            units = {item.id: item.unit for item in data.splits.items["heldout"]}
            look = look.model_copy(update={"units": units, "trials": data.trials})
        yield from _check_look(archive.within(archive.studies[look.study]), look, counts)


def _check_look(archive: Archive, look: Look, counts: CheckCounts) -> Iterator[Fault]:
    from metaharness.promotion.decision import decide  # The statistics are slow to load.
    from metaharness.promotion.early_stop import first_episodes

    results: dict[str, list[Result]] = {}
    for candidate_id in (look.incumbent, *look.finalists):
        counted = first_episodes(look, look.stopped.get(candidate_id, len(look.units)))
        runs = [(episode, trial) for trial in range(look.trials) for episode in look.units if episode in counted]
        stored = archive.all_results.get((look.study, archive.candidates[candidate_id].tree, "heldout"), {})
        if missing := [run for run in runs if run not in stored]:
            for episode, trial in missing:
                yield missing_result(candidate_id, "heldout", episode, trial)
            return
        results[candidate_id] = [
            stored[episode, trial].model_copy(update={"group_id": look.units[episode]}) for episode, trial in runs
        ]

    if not look.units or (_has_later_results(look, results) and look != archive.looks[-1]):
        counts.verdicts_that_cannot_be_recomputed += len(look.verdicts)
        return

    blocked = {verdict.candidate: "blocked" for verdict in look.verdicts if verdict.blocked}
    redone = decide(look, results, archive.scale, blocked)
    for stored_verdict, new_verdict in zip(look.verdicts, redone.verdicts, strict=False):
        counts.verdicts_recomputed += 1
        if not _is_close(_figures(look, stored_verdict), _figures(redone, new_verdict)):
            problem = f"its verdict in look {look.number} does not follow from the held-out results"
            yield Fault(FaultKind.WRONG_VERDICT, stored_verdict.candidate, problem)


def _has_later_results(look: Look, results: dict[str, list[Result]]) -> bool:
    """Return whether some runs that were unavailable in this look have a score now, which a later look can cause."""
    for candidate_id, candidate_results in results.items():
        unavailable_now = sum(result.score is None for result in candidate_results)
        if unavailable_now < look.totals[candidate_id].unavailable:
            return True
    return False


def _figures(look: Look, verdict: Verdict) -> Json:
    """Return the parts of a verdict that must come out the same. Its explanation may differ between releases."""
    compared = (verdict.candidate, look.incumbent)
    return {
        "winner": look.winner,
        "verdict": verdict.model_dump(exclude={"cause", "reason", "claim", "needed"}),
        "totals": [look.totals[candidate_id].model_dump() for candidate_id in compared if candidate_id in look.totals],
    }


def _is_close(first: Json, second: Json) -> bool:
    """Return whether two JSON values are equal, allowing for another machine's rounding."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_close(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return isclose(first, second, abs_tol=1e-9)
    return bool(first == second)


def check_looks_are_recorded(archive: Archive) -> Iterator[Fault]:
    """Check that every held-out result belongs to a look. A seed is exempt, since controls run it outside any look."""
    accounted_for: set[tuple[str, str]] = set()
    for look in archive.all_looks.values():
        accounted_for.update((look.study, candidate_id) for candidate_id in (look.incumbent, *look.finalists))
    if archive.all_looks:
        accounted_for.update((study.id, study.seed) for study in archive.studies.values() if study.seed)

    for study, tree, split in archive.all_results:
        if split != "heldout" or study not in archive.studies:
            continue
        candidate_ids = {result.candidate for result in archive.all_results[study, tree, split].values()}
        for candidate_id in sorted(candidate_ids):
            if (study, candidate_id) not in accounted_for and archive.candidates[candidate_id].origin != "seed":
                problem = "it has held-out results, but the look that ran them is missing"
                yield Fault(FaultKind.MISSING_LOOK, candidate_id, problem)


def check_promotions_are_proven(archive: Archive) -> Iterator[Fault]:
    """Check that a verdict proves every candidate that has ever been on the promotion stack."""
    promoted_ids = set()
    for activation in archive.activations:
        promoted_ids.update(activation.stack)
    for candidate_id in sorted(promoted_ids):
        if proof_of(archive, archive.candidates[candidate_id]) is None:
            yield Fault(FaultKind.UNPROVEN_PROMOTION, candidate_id, "it was promoted, but no verdict proves it")
