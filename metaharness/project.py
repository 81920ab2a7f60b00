"""What the commands do, without any printing."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from metaharness.archive import database
from metaharness.archive.layout import FOLDER, Layout
from metaharness.archive.query import Table, run_query
from metaharness.archive.store import Archive
from metaharness.config import DEFAULT_CANDIDATES, FILE_NAME, BudgetConfig, load_config
from metaharness.errors import BudgetExhaustedError, UserError
from metaharness.evaluation.bench import Bench, Setting
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.evaluator import NEEDS_ISOLATION
from metaharness.events import Listener, Notice
from metaharness.models import open_model
from metaharness.models.budget import Budget
from metaharness.models.gateway import Gateway, check_priced
from metaharness.models.prices import Prices
from metaharness.proposers.agent import Agent
from metaharness.proposers.base import MANIFEST, Proposer, read_proposal
from metaharness.proposers.command import CommandProposer, program_files
from metaharness.proposers.knobs import find_knobs
from metaharness.proposers.tuner import Tuner
from metaharness.proposers.workspace import prepare_workspace, write_workspace
from metaharness.records import Candidate
from metaharness.sandboxes import open_sandbox
from metaharness.search.final import judge_frontier, judge_named
from metaharness.search.forecast import refuse_hopeless_budget
from metaharness.search.intake import admit, as_draft, enrol_seed, judge, judge_seed, twin_of
from metaharness.search.loop import Search
from metaharness.search.meter import keep_time
from metaharness.tasks import load_task
from metaharness.tasks.base import Task
from metaharness.tasks.splits import split_episodes
from metaharness.trees import Tree, read_tree, staged, write_tree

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
        self._emit = emit

    def archive(self) -> Archive:
        return Archive(self.layout.root)

    def search(self, limits: BudgetConfig, *, heldout: bool = True) -> None:
        task, settings = self._task(), self.config.proposer
        seed = self._seed(task)
        files = program_files(settings, self.root, task.files)
        if settings.kind == "tuner" and limits.candidates != 0 and not self._has_knobs(seed):
            fix = "Declare one, such as SHOTS: Literal[0, 3, 5] = 0, or choose another `kind` under [proposer]."
            raise UserError("has no knobs for the tuner to turn", fix, where=self.root / self.config.harness.path)
        agent = settings.model if settings.kind == "agent" else None
        if agent and limits.usd is not None:
            check_priced(agent, "proposer.model")
        if limits.only_usd and all(Prices(model).free for model in (self.config.model, agent) if model):
            self._emit(Notice(f"Nothing here costs money, so the search ends after {DEFAULT_CANDIDATES} candidates."))
            limits = limits.model_copy(update={"candidates": DEFAULT_CANDIDATES})
        refuse_hopeless_budget(self._setting(task, limits))
        if self.config.search.racing:
            self._emit(Notice("This release does not race: every valid candidate runs every search episode."))

        async def work() -> None:
            async with AsyncExitStack() as stack:
                mind = await open_model(agent, self.root, self._emit) if agent else None
                if mind:
                    stack.push_async_callback(mind.close)
                opening = self._bench("search", task, limits, foreign_code=settings.kind != "tuner")
                bench = await stack.enter_async_context(opening)
                proposer: Proposer = Tuner(self.config.search.seed)
                if agent and mind:
                    proposer = Agent(bench, Gateway(agent, mind, bench.budget))
                elif settings.kind == "command":
                    proposer = CommandProposer(bench, files)
                self._emit(Notice(f"The search has ended: {await Search(bench, proposer).run(seed)}."))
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
        proposal = read_proposal(name or folder.resolve().name, read_tree(folder, task.files))
        if proposal.problem:
            raise UserError(
                proposal.problem, f"Name a folder with harness.py and, if you like, {MANIFEST}.", where=folder
            )
        lineage = [p if p == "seed" else self.archive().find(p).id for p in parents or proposal.parents]

        async def work() -> Candidate:
            async with self._bench("submit", task, self.limits(), foreign_code=True) as bench:
                await judge_seed(bench, seed)
                stated = replace(proposal, parents=lineage, hypothesis=hypothesis or proposal.hypothesis)
                draft = as_draft(bench.archive, stated, "submit")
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
        if folder.resolve().is_relative_to((self.root / self.config.harness.path).resolve()):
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

    def sql(self, query: str, *, unseal: bool = False) -> Table:
        self.layout.check_format()
        if unseal:
            self.archive().unseal(f"sql {query}")
        with database.for_query(self.layout, query, "unsealed" if unseal else "user") as path:
            return run_query(path, query)

    def export(self, name: str, folder: Path) -> Candidate:
        archive = self.archive()
        candidate = archive.find(name)
        with staged(folder) as scratch:
            write_tree(archive.source(candidate), scratch)
        return candidate

    def limits(self, **flags: str | None) -> BudgetConfig:
        return self.config.budget.overridden(flags)

    def _task(self) -> Task:
        return load_task(self.config.task, self.root, self._emit)

    def _seed(self, task: Task) -> Tree:
        folder = self.root / self.config.harness.path
        seed = read_proposal("seed", read_tree(folder, task.files))
        if seed.problem:
            raise UserError(seed.problem.partition(";")[0], "Correct `path` under [harness].", where=folder)
        return seed.tree

    def _has_knobs(self, seed: Tree) -> bool:
        archive = self.archive()
        others = archive.enrolled("evaluated") if archive.studies else []
        return bool(find_knobs(seed)) or any(find_knobs(archive.source(candidate)) for candidate in others)

    def _setting(self, task: Task, limits: BudgetConfig) -> Setting:
        archive = self.archive()
        splits = split_episodes(task, self.config.task, archive.splits.read())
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
            stack.enter_context(self.layout.locked(command))
            setting = self._setting(task, limits)
            gateway = Gateway(config.model, model, setting.budget) if config.model and model else None
            bench = Bench(**vars(setting), sandbox=sandbox, gateway=gateway, emit=emit)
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
