"""The `controls` command: compares a winner with the seed at equal cost, and on other models and datasets."""

from contextlib import AsyncExitStack
from dataclasses import replace

from metaharness.archive.lookup import find_candidate
from metaharness.archive.promotions import promoted_candidate, waiting_candidate
from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.events import Notice
from metaharness.core.interrupts import run_to_end
from metaharness.core.records import Candidate, Look
from metaharness.evaluation.evaluator import Evaluator
from metaharness.models.gateway import Gateway
from metaharness.models.prices import check_priced
from metaharness.project.files import ProjectFiles
from metaharness.project.inspection import heldout_report
from metaharness.project.session import connect_model, open_session
from metaharness.promotion.best_of_n import compare_with_best_of_n
from metaharness.promotion.controls import compare_elsewhere, compare_with_voting
from metaharness.promotion.heldout import no_heldout_error
from metaharness.report.types import ControlReport
from metaharness.tasks import load_task
from metaharness.tasks.quotations import input_key
from metaharness.tasks.splits import split_episodes


def run_controls(files: ProjectFiles, name: str | None) -> list[ControlReport]:
    """Run the controls for the named candidate or the last winner. Return all the controls of the study."""
    archive = files.archive()
    if archive.studies and not archive.study.has_heldout:
        raise no_heldout_error()
    if name:
        winner = find_candidate(archive, name)
    else:
        winner = waiting_candidate(archive) or find_candidate(archive, "promoted")
    # Controls reveal held-out scores, and nobody may get those without paying for a look.
    if not _looks_with(archive, winner):
        raise UserError(f"{winner.name} has no held-out verdict in this study", f"{_run_heldout(archive, winner)}.")
    if files.limits().usd is not None:
        for model in files.config.controls.models:
            check_priced(model, "[controls.models]")
    run_to_end(_run(files, archive, winner))
    return heldout_report(files).controls


async def _run(files: ProjectFiles, archive_before: Archive, winner: Candidate) -> None:
    settings = files.config.controls
    async with AsyncExitStack() as stack:
        models = [await connect_model(files, config, stack) for config in settings.models]
        session = await stack.enter_async_context(open_session(files, "controls", files.task(), files.limits()))
        evaluator = session.evaluator
        runtime = evaluator.runtime
        _refuse_changed_study(archive_before, evaluator, winner)
        on_datasets = {name: _on_dataset(files, evaluator, name) for name in settings.datasets}

        task = evaluator.data.task
        if not (task.has_world or task.has_folders):
            await compare_with_voting(evaluator, winner)
        elif runtime.gateway:
            await compare_with_best_of_n(evaluator, winner, runtime.gateway)
        else:
            files.emit(Notice("There is no equal-cost control: it needs a [model] to select among attempts."))
        for config, model in zip(settings.models, models, strict=True):
            gateway = Gateway(config, model, runtime.budget, runtime.emit)
            on_model = replace(evaluator, runtime=replace(runtime, gateway=gateway))
            await compare_elsewhere(evaluator, on_model, winner, "model", config.name)
        for name, on_dataset in on_datasets.items():
            await on_dataset.data.task.prepare(runtime.sandbox, files.emit)
            await compare_elsewhere(evaluator, on_dataset, winner, "dataset", name)


def _looks_with(archive: Archive, winner: Candidate) -> list[Look]:
    """Return the finished looks that tested the winner.

    A candidate that was promoted in an earlier study is tested in this one as the incumbent, and not as a finalist.
    """
    finished = [look for look in archive.looks if look.verdicts]
    if winner == promoted_candidate(archive):
        return [look for look in finished if winner.id in look.totals]
    return [look for look in finished if winner.id in look.finalists]


def _run_heldout(archive: Archive, winner: Candidate) -> str:
    """Tell the user how to get a look that tests the winner."""
    finalist = "seed" if winner == promoted_candidate(archive) else winner.id
    return f"Run `metaharness heldout {finalist}` first"


def _refuse_changed_study(archive_before: Archive, evaluator: Evaluator, winner: Candidate) -> None:
    if evaluator.archive.study.id != archive_before.study.id:
        problem = f"{winner.name} was tested in an earlier study, and the set-up has changed since"
        raise UserError(problem, "Undo that change, or search again.")
    looks = [look for look in _looks_with(archive_before, winner) if look.episodes == evaluator.data.heldout_digest]
    if not looks:
        fix = f"{_run_heldout(archive_before, winner)}, or put the episodes back as they were."
        raise UserError(f"the held-out episodes have changed since {winner.name} was tested", fix)
    combine = evaluator.data.scale.combine
    if not any(look.combine == combine for look in looks):
        fix = f'{_run_heldout(archive_before, winner)}, or put back combine = "{looks[-1].combine}" under [search].'
        raise UserError(f"{winner.name} was tested by {looks[-1].combine}, and not by {combine}", fix)


def _on_dataset(files: ProjectFiles, evaluator: Evaluator, path: str) -> Evaluator:
    """Return an evaluator for another dataset, which is split in the same way as the project's own data.

    An episode that a proposer could see in the project's own data is not held out here.
    """
    sources = {"data": path, "train": None, "search": None, "selection": None, "heldout": None}
    task_config = files.config.task.model_copy(update=sources)
    task = load_task(task_config, files.root, files.emit, files.config.harness)
    items = evaluator.data.splits.items
    seen = {input_key(item.episode) for item in items["train"] + items["search"]}
    splits = split_episodes(task, task_config, [], lambda episode: input_key(episode) in seen)
    data = replace(evaluator.data, task=task, splits=splits)
    runtime = replace(evaluator.runtime, config=files.config.model_copy(update={"task": task_config}))
    return replace(evaluator, data=data, runtime=runtime)
