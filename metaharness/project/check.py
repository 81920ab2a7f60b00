"""`check`: runs two versions of a harness on the search episodes, under studies that are not on record."""

from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from metaharness.archive.results import Results
from metaharness.core.errors import BudgetExhaustedError, HarnessError, InfrastructureError, UserError
from metaharness.core.interrupts import run_to_end
from metaharness.core.records import Candidate
from metaharness.core.seed import keep_out
from metaharness.core.trees import make_folder
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import Evaluation, missing
from metaharness.evaluation.splitting import record_splits
from metaharness.models import open_model
from metaharness.models.gateway import Gateway, check_priced
from metaharness.project import versions
from metaharness.project.state import Project
from metaharness.project.versions import Version
from metaharness.promotion.controls import aside
from metaharness.report.check import CheckResult, Side, as_markdown
from metaharness.report.gate import Decision, Verdict, all_failed, decide, decide_alone
from metaharness.tasks.base import Task

_FRESH_SPLIT = (
    "No search is on record here, so the episodes were split afresh. A long-lived project whose rows have changed "
    "can hold out a row that is shown here. To pin the split, give `train`, `search` and `heldout` under [task] "
    "a file each."
)


def run_check(
    project: Project, name: str | None, against: str | None, model: str | None, output: Path | None
) -> CheckResult:
    """Compare the candidate `name`, or else the working tree, with the baseline, and write Markdown to `output`.

    An outage and an exhausted budget are verdicts too, so that the Markdown never stays that of an earlier check.
    """
    if not against and not model:
        raise UserError("check needs a baseline", "Name a git ref or a candidate: metaharness check --against main")
    task = project.task()
    if name is None:
        change = versions.working_tree(project, task)
    else:
        change = versions.of_candidate(project, project.archive().find(name))
    baseline = versions.named_baseline(project, task, against) if against else change
    if model:
        change = versions.on_model(project, change, model)
    if output:
        _prepare_output(project, task, output)

    sides = _sides(baseline, change)
    if change.runs_like(baseline) and not baseline.has_other_settings:
        result = CheckResult(*sides, Decision(Verdict.IDENTICAL), baseline.notes)
    else:
        result = _Check(project, task, baseline, change).run()
    if output:
        output.write_text(as_markdown(result), encoding="utf-8")  # in place: a CI runner may have made the file
    return result


def _prepare_output(project: Project, task: Task, output: Path) -> None:
    """Refuse a bad path before anything is spent. $GITHUB_STEP_SUMMARY is a file whose name has no suffix."""
    path = output.resolve()
    if path.is_dir() or path.parent.is_file():
        raise UserError("cannot be a file", "Name a file in a folder.", where=output)
    if path.suffix.lower() not in (".md", ""):
        raise UserError("is not a Markdown file", "End its name in .md. For JSON, use --format json.", where=output)
    if any(path.is_relative_to(private.resolve()) for private in task.files):
        raise UserError("belongs to the task", "Name another file.", where=output)
    around = [folder for folder in project.seed_folders if path.is_relative_to(folder.path)]
    for folder in around:
        if path.relative_to(folder.path).as_posix() in project.seed_folders.read(folder, task.files).tree:
            raise UserError("is a file of the harness", "Name another file, or delete this one.", where=output)
    make_folder(path.parent)
    if around:
        keep_out(project.root, path)


def _sides(baseline: Version, change: Version) -> tuple[Side, Side]:
    def side(version: Version) -> Side:
        return replace(version.side, model=version.model.name if version.model else None)

    return side(baseline), side(change)


class _Check:
    """One comparison that needs runs. It adds results and spending to the archive, and places new episodes."""

    def __init__(self, project: Project, task: Task, baseline: Version, change: Version) -> None:
        self._project = project
        self._task = task
        self._baseline = baseline
        self._change = change
        self._notes = list(baseline.notes)

    def run(self) -> CheckResult:
        try:
            decision = run_to_end(self._compare())
        except BudgetExhaustedError as error:
            decision = Decision(Verdict.OUT_OF_BUDGET, str(error))
        except InfrastructureError as error:
            decision = Decision(Verdict.UNAVAILABLE, str(error))
        return CheckResult(*_sides(self._baseline, self._change), decision, self._notes)

    async def _compare(self) -> Decision:
        project = self._project
        async with AsyncExitStack() as stack:
            opening = project.bench("check", self._task, project.limits(), foreign_code=True, enter_study=False)
            bench = await stack.enter_async_context(opening)
            if not bench.archive.studies and any(episode.split is None for episode in self._task.episodes):
                self._notes.append(_FRESH_SPLIT)
            record_splits(bench.archive, bench.splits)  # what is shown now must never be held out later
            change_bench = await self._bench_for(self._change, bench, stack)
            baseline_bench = await self._bench_for(self._baseline, bench, stack)
            async with bench.budget.deadline("search"):
                return await self._decide(baseline_bench, change_bench)

    async def _bench_for(self, version: Version, bench: Bench, stack: AsyncExitStack) -> Bench:
        """Give the bench the version's own command and model. All gateways draw on the one budget."""
        gateway = bench.gateway if version.model else None
        if version.model and version.model != bench.config.model:
            if bench.budget.limits.usd is not None:
                check_priced(version.model, "[controls.models]")
            model = await open_model(version.model, self._project.root, bench.emit)
            stack.push_async_callback(model.close)
            gateway = Gateway(version.model, model, bench.budget, bench.emit)
        config = bench.config.model_copy(update={"harness": version.harness, "model": version.model})
        bench = replace(bench, config=config, gateway=gateway)
        return replace(bench, archive=bench.archive.within(bench.study()))

    async def _decide(self, baseline_bench: Bench, change_bench: Bench) -> Decision:
        """The change runs first, so that nothing is spent on the baseline if the change does not load."""
        archive, rule = change_bench.archive, change_bench.config.promotion.rule
        try:
            new = await _results(change_bench, self._change)
        except HarnessError as error:
            return Decision(Verdict.DOES_NOT_LOAD, str(error))
        if all_failed(new):
            return Decision(Verdict.FAILS_EVERY_EPISODE, next(iter(new.values())).error)
        if self._change.runs_like(self._baseline):
            self._notes.append("The harness is identical to the baseline, so one run serves for both.")
            return decide(archive, rule, new, new)
        try:
            old = await _results(baseline_bench, self._baseline)
        except HarnessError as error:
            return decide_alone(archive, rule, new, str(error))
        return decide(archive, rule, old, new)


async def _results(bench: Bench, version: Version) -> Results:
    """Return a version's search results, and run those that are not stored. Raises HarnessError if it does not load.

    Results in which every run failed are not reused, since the cause may have been mended outside the harness.
    """
    archive = bench.archive
    tree = archive.repository.store(version.tree)
    for known in archive.in_study("evaluated"):
        if known.tree == tree and not missing(bench, known, "search"):
            return archive.results(known, "search")

    # The archive never records this candidate. It only names the files and the results.
    stand_in = Candidate(
        id="check", name=version.side.name, tree=tree, commit_sha="", origin="check", parents=[], hypothesis=""
    )
    attempts = (aside(bench, f"check {tree} {number}") for number in count())
    attempt = next(found for found in attempts if not all_failed(found.archive.results(stand_in, "search")))
    await Evaluation(attempt, stand_in, "search").on_sealed(anew=True)
    return attempt.archive.results(stand_in, "search")
