"""What the commands do, without any printing."""

import asyncio
import json
import signal
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from metaharness.archive import database
from metaharness.archive.layout import FOLDER, Layout
from metaharness.archive.query import Table, run_query
from metaharness.archive.store import Archive
from metaharness.config import DEFAULT_CANDIDATES, FILE_NAME, BudgetConfig
from metaharness.config_file import load_config
from metaharness.errors import BudgetExhaustedError, UserError
from metaharness.evaluation.bench import Bench, Setting
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.evaluator import NEEDS_ISOLATION
from metaharness.evaluation.setup import describe_setup, recorded_labels
from metaharness.events import Listener, Notice
from metaharness.exchange.bundle import bundle
from metaharness.exchange.importing import add_import, already_imported, without_heldout
from metaharness.exchange.patch import origin_of, top_of, write_patch
from metaharness.exchange.reading import read_transcripts
from metaharness.models import open_model
from metaharness.models.budget import Budget
from metaharness.models.gateway import Gateway, check_priced
from metaharness.models.prices import Prices
from metaharness.proposers.base import MANIFEST, read_proposal
from metaharness.proposers.choice import ProposerChoice
from metaharness.proposers.knobs import find_knobs
from metaharness.proposers.workspace import prepare_workspace, write_workspace
from metaharness.records import Candidate, Import, Json
from metaharness.sandboxes import open_sandbox
from metaharness.search.final import judge_frontier, judge_named
from metaharness.search.forecast import refuse_hopeless_budget
from metaharness.search.intake import admit, as_draft, enrol_seed, judge, judge_seed, twin_of
from metaharness.search.loop import Search
from metaharness.search.meter import keep_time
from metaharness.seed import SeedFolder, some
from metaharness.tasks import load_task
from metaharness.tasks.base import Task
from metaharness.tasks.splits import split_episodes
from metaharness.trees import Tree, read_tree, staged, write_atomically, write_tree

T = TypeVar("T")


class Project:
    """Each command checks what it can before it writes or spends anything."""

    def __init__(self, folder: Path, emit: Listener = lambda event: None) -> None:
        start = folder.resolve()
        root = next((path for path in (start, *start.parents) if (path / FILE_NAME).is_file()), None)
        if root is None:
            fix = "Go to a project's folder, or make one: metaharness init DIR --data FILE"
            raise UserError(f"there is no {FILE_NAME} here or above", fix, where=start)
        self.root = root
        self.config = load_config(root / FILE_NAME)
        self.layout = Layout(root / FOLDER)
        self.seed_folder = SeedFolder(self.config.harness, root)
        self._emit = emit

    def archive(self) -> Archive:
        return Archive(self.layout.root)

    def search(self, limits: BudgetConfig, *, heldout: bool = True) -> None:
        task, settings = self._task(), self.config.proposer
        seed = self._seed(task)
        choice = ProposerChoice(self.config, self.root, task.files, self._emit, priced=limits.usd is not None)
        if settings.kind == "tuner" and limits.candidates != 0 and not self._has_knobs(seed):
            fix = "Declare one, such as SHOTS: Literal[0, 3, 5] = 0, or choose another `kind` under [proposer]."
            raise UserError("has no knobs for the tuner to turn", fix, where=self.root / self.config.harness.path)
        if limits.only_usd and all(Prices(model).free for model in (self.config.model, choice.model) if model):
            self._emit(Notice(f"Nothing here costs money, so the search ends after {DEFAULT_CANDIDATES} candidates."))
            limits = limits.model_copy(update={"candidates": DEFAULT_CANDIDATES})
        refuse_hopeless_budget(self._setting(task, limits))
        if self.config.search.racing:
            self._emit(Notice("This release does not race: every valid candidate runs every search episode."))

        async def work() -> None:
            async with AsyncExitStack() as stack:
                proposer = await choice.open(stack)
                opening = self._bench("search", task, limits, foreign_code=settings.kind != "tuner")
                bench = await stack.enter_async_context(opening)
                self._emit(Notice(f"The search has ended: {await Search(bench, proposer(bench)).run(seed)}."))
                if not heldout:
                    self._emit(Notice("`metaharness heldout` runs the held-out stage when you want it."))
                elif bench.archive.status(bench.archive.find("seed")) == "evaluated":
                    try:
                        await judge_frontier(bench)
                    except BudgetExhaustedError as error:
                        self._emit(Notice(f"Held-out is not finished: {error.problem}. {error.fix}"))

        _run(work())

    def submit(self, folder: Path, name: str | None, parents: Sequence[str], hypothesis: str | None) -> Candidate:
        task = self._task()
        seed = self._seed(task)
        needs_class = not self.config.harness.command
        files = seed if folder.resolve() == self.seed_folder.path else read_tree(folder, task.files)
        proposal = read_proposal(name or folder.resolve().name, files, needs_class=needs_class)
        if proposal.problem:
            content = "harness.py" if needs_class else "the whole harness"
            raise UserError(
                proposal.problem, f"Name a folder with {content} and, if you like, {MANIFEST}.", where=folder
            )
        lineage = [p if p == "seed" else self.archive().find(p).id for p in parents or proposal.parents]

        async def work() -> Candidate:
            async with self._bench("submit", task, self.limits(), foreign_code=True) as bench:
                await judge_seed(bench, seed)
                stated = replace(proposal, parents=lineage, hypothesis=hypothesis or proposal.hypothesis)
                draft = as_draft(bench, stated, "submit")
                candidate = twin_of(bench.archive, draft.tree)
                if candidate is None or bench.archive.status(candidate) != "pending":  # else it is being resumed
                    candidate = admit(bench, draft)
                if bench.archive.status(candidate) == "pending":
                    await judge(bench, candidate)
                return candidate

        return _run(work())

    def heldout(self, names: Sequence[str]) -> None:
        archive = self.archive()
        archive.find("seed")
        named = [archive.find(name) for name in names]
        task = self._task()
        seed = self._seed(task)

        async def work() -> None:
            async with self._bench("heldout", task, self.limits()) as bench:
                await judge_seed(bench, seed)
                await (judge_named(bench, named) if named else judge_frontier(bench))

        _run(work())

    def workspace(self, folder: Path) -> None:
        """Spends nothing and, once there is an archive, only reads it."""
        seed_folder = self.seed_folder
        inside = folder.resolve().is_relative_to(seed_folder.path)
        if inside and (not seed_folder.holds_project or self.root.is_relative_to(folder.resolve())):
            raise UserError("is inside the seed, and would become a part of it", "Name another folder.", where=folder)
        task = self._task()

        async def begin() -> None:
            seed = self._seed(task)
            async with self._bench("workspace", task, self.limits()) as bench:
                enrol_seed(bench, seed)
            self._emit(Notice("The seed has no traces yet. `metaharness search --candidates 0` evaluates it."))

        archive = self.archive()
        if not archive.studies or archive.seed is None:
            _run(begin())
        setting = self._setting(task, self.limits())
        write_workspace(prepare_workspace(setting, len(archive.iterations) + 1, 1, by_hand=True), folder)
        seed_folder.keep_out(folder)

    def sql(self, query: str, *, unseal: bool = False) -> Table:
        self.layout.check_format()
        if unseal:
            self.archive().unseal(f"sql {query}")
        with database.for_query(self.layout, query, "unsealed" if unseal else "user") as path:
            return run_query(path, query)

    def export(self, name: str, folder: Path) -> Candidate:
        archive = self.archive()
        candidate = archive.find(name)
        archive = archive.as_of(candidate)
        with staged(folder) as scratch:
            write_tree(bundle(archive, candidate, self.config, self._setup(archive)), scratch)
        self.seed_folder.keep_out(folder)
        return candidate

    def _setup(self, archive: Archive) -> dict[str, Json]:
        """A study of format 1 kept none, so the project file as it is now must serve."""
        if (kept := self.layout.setup(archive.study.id)).exists():
            return dict(json.loads(kept.read_bytes()))
        return describe_setup(self.config, self.root, recorded_labels(archive, self.config))

    def patch(self, name: str) -> bytes:
        archive = self.archive()
        candidate = archive.find(name)
        seed = origin_of(archive, candidate)
        if seed.tree == candidate.tree:
            raise UserError(
                f"{candidate.name} has the seed's own files, so there is no patch", "Name another candidate."
            )
        return write_patch(archive.source(seed), archive.source(candidate), self.seed_folder.path, self.root)

    def write_patch(self, name: str, path: Path) -> Path:
        """Returns the folder in which it applies."""
        patch = self.patch(name)
        if path.exists() and not (path.is_file() and path.read_bytes().startswith(b"diff --git ")):
            raise UserError("already exists, and is not a patch", "Name a new file.", where=path)
        write_atomically(path, patch)
        self.seed_folder.keep_out(path)
        return top_of(self.seed_folder.path, self.root)

    def import_(self, paths: Sequence[Path], name: str | None, *, skip_heldout: bool) -> tuple[Import, bool]:
        """The splits go on record first, so that what is checked as held-out stays so."""
        task = self._task()
        transcripts, passed_over = read_transcripts(paths)
        if passed_over:
            self._emit(Notice(f"Passed over, as they hold no transcripts: {some(list(map(str, passed_over)))}."))
        try:
            if not self.layout.root.exists():  # so that a refusal leaves no archive behind
                without_heldout(transcripts, task, split_episodes(task, self.config.task, []), skip=skip_heldout)
            with self.layout.locked("import"):
                setting = self._setting(task, self.limits())
                clean = without_heldout(transcripts, task, setting.splits, skip=skip_heldout)
                setting.archive.splits.append(*setting.splits.placements)
                added = add_import(setting.archive, name or paths[0].resolve().stem, clean)
                database.publish(setting.archive)
        finally:
            # Among the seed's files, they would reach a proposer unchecked.
            for path in {transcript.path for transcript in transcripts}:
                self.seed_folder.keep_out(path)
        if len(clean) < len(transcripts):
            self._emit(Notice(f"Left out {len(transcripts) - len(clean):,} transcripts that contain held-out inputs."))
        return added

    def limits(self, **flags: str | None) -> BudgetConfig:
        return self.config.budget.overridden(flags)

    def _task(self) -> Task:
        return load_task(self.config.task, self.root, self._emit, self.seed_folder.claims)

    def _seed(self, task: Task) -> Tree:
        harness = self.config.harness
        seed = read_proposal("seed", self.seed_folder.read(task.files), needs_class=not harness.command)
        if seed.problem:
            fix = "Correct `path` under [harness]" + (
                "." if harness.command else ", or give the `command` that starts it."
            )
            raise UserError(seed.problem.partition(";")[0], fix, where=self.root / harness.path)
        return seed.tree

    def _has_knobs(self, seed: Tree) -> bool:
        archive = self.archive()
        others = archive.enrolled("evaluated") if archive.studies else []
        return any(
            find_knobs(tree, self.config.harness.editable) for tree in chain([seed], map(archive.source, others))
        )

    def _setting(self, task: Task, limits: BudgetConfig) -> Setting:
        archive = self.archive()
        splits = split_episodes(task, self.config.task, archive.splits.read(), already_imported(archive, task))
        return Setting(self.config, task, splits, archive, Budget(limits, archive))

    @asynccontextmanager
    async def _bench(
        self, command: str, task: Task, limits: BudgetConfig, *, foreign_code: bool = False
    ) -> AsyncIterator[Bench]:
        config, emit = self.config, self._emit
        if config.model and limits.usd is not None:
            check_priced(config.model, "model")
        if not self.layout.root.exists():
            split_episodes(task, config.task, [])
        async with AsyncExitStack() as stack:
            model = await open_model(config.model, self.root, emit) if config.model else None
            if model:
                stack.push_async_callback(model.close)
            sandbox = await open_sandbox(config.sandbox, self.root, task.files, emit)
            if foreign_code and config.sandbox.kind == "auto" and sandbox.name == "process":
                raise UserError(
                    "without a sandbox, only the seed and the tuner's variants of it are run", NEEDS_ISOLATION
                )
            if config.harness.placement == "world" and sandbox.name != "docker":
                raise UserError('placement = "world" needs a Docker sandbox', 'Set kind = "docker" under [sandbox].')
            await task.prepare(sandbox, emit)
            stack.enter_context(self.layout.locked(command))
            setting = self._setting(task, limits)
            gateway = Gateway(config.model, model, setting.budget) if config.model and model else None
            bench = Bench(**vars(setting), sandbox=sandbox, gateway=gateway, emit=emit, links=self.seed_folder.links)
            for notice in bench.splits.notices:
                emit(Notice(notice))
            bench.enter_study()
            stack.callback(database.publish, bench.archive)
            stack.callback(bench.budget.tick, force=True)
            async with task_group() as group:
                meter = group.create_task(keep_time(bench))
                yield bench
                meter.cancel()


def _run(work: Coroutine[None, None, T]) -> T:
    """SIGTERM stops a command as Ctrl-C does: sandboxes are removed and the archive is published."""

    async def main() -> T:
        if threading.current_thread() is threading.main_thread() and (task := asyncio.current_task()):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await work

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
