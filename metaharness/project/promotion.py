"""`promote` and `controls`."""

from contextlib import AsyncExitStack
from dataclasses import replace

from metaharness.archive import database
from metaharness.archive.lock import locked
from metaharness.core.config import Config
from metaharness.core.errors import UserError
from metaharness.core.events import Notice
from metaharness.core.interrupts import run_to_end
from metaharness.core.records import Candidate
from metaharness.evaluation.bench import Bench
from metaharness.models import open_model
from metaharness.models.gateway import Gateway, check_priced
from metaharness.project.state import Project
from metaharness.promotion import activation, controls
from metaharness.tasks import load_task
from metaharness.tasks.quotations import input_key
from metaharness.tasks.splits import split_episodes


def promote(project: Project, name: str | None, override: str | None, *, rollback: bool) -> tuple[Candidate, Candidate]:
    """The incumbent before, and after."""
    if rollback and (name or override):
        raise UserError("--rollback takes no candidate", "To return to a certain one, name it without --rollback.")
    project.archive().find("seed")
    with locked(project.layout, "promote"):
        archive = project.archive()
        before = archive.promoted or archive.find("seed")
        if rollback:
            activation.roll_back(archive)
        else:
            activation.promote(archive, archive.find(name) if name else None, override)
        database.publish(archive)
    return before, archive.promoted or archive.find("seed")


def _on_dataset(project: Project, bench: Bench, name: str) -> Bench:
    """Split as the project's own data is. What a proposer could see there is not held out here."""
    sources = dict.fromkeys(("train", "search", "selection", "heldout")) | {"data": name}
    config: Config = bench.config.model_copy(update={"task": bench.config.task.model_copy(update=sources)})
    task = load_task(config.task, project.root, project.emit, project.seed_folders.claims)
    seen = {input_key(item.episode) for item in bench.splits.items["train"] + bench.splits.items["search"]}
    splits = split_episodes(task, config.task, [], lambda episode: input_key(episode) in seen)
    return replace(bench, config=config, task=task, splits=splits)


def run_controls(project: Project, name: str | None) -> None:
    archive, config, limits = project.archive(), project.config, project.limits()
    winner = archive.find(name) if name else archive.waiting or archive.find("promoted")
    # A winner that was carried into this study meets held-out here as the incumbent, when the seed is tested on it.
    is_promoted = winner == archive.promoted
    met = [
        look
        for look in archive.looks
        if winner.id in (look.totals if is_promoted else look.finalists) and look.verdicts
    ]
    first = f"Run `metaharness heldout {'seed' if is_promoted else winner.id}` first"
    if not met:
        # Controls show held-out scores, which must not be had without paying for a look.
        raise UserError(f"{winner.name} has no held-out verdict in this study", f"{first}.")
    for model in config.controls.models if limits.usd is not None else []:
        check_priced(model, "[controls.models]")

    async def work() -> None:
        async with AsyncExitStack() as stack:
            models = []
            for settings in config.controls.models:
                models.append((settings, await open_model(settings, project.root, project.emit)))
                stack.push_async_callback(models[-1][1].close)
            bench = await stack.enter_async_context(project.bench("controls", project.task(), limits))
            if bench.archive.study.id != archive.study.id:
                raise UserError(f"{winner.name} was judged in an earlier study", "Undo that change, or search again.")
            if not any(look.episodes == bench.heldout_runs for look in met):
                fix = f"{first}, or put them back as they were."
                raise UserError(f"the held-out episodes have changed since {winner.name} was judged", fix)
            datasets = {name: _on_dataset(project, bench, name) for name in config.controls.datasets}
            if bench.task.has_world or bench.task.has_folders:
                project.emit(Notice("There is no voting: this task grades what a harness does, and not its answer."))
            else:
                await controls.voting(bench, winner)
            for settings, model in models:
                other = replace(bench, gateway=Gateway(settings, model, bench.budget, bench.emit))
                await controls.transfer(bench, other, winner, "model", settings.name)
            for dataset, other in datasets.items():
                await other.task.prepare(bench.sandbox, project.emit)
                await controls.transfer(bench, other, winner, "dataset", dataset)

    run_to_end(work())
