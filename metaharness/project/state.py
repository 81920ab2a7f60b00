"""A project: its file, task, seed and archive, and the commands that search. Nothing here prints."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from metaharness.archive import database
from metaharness.archive.layout import FOLDER, Layout, project_root
from metaharness.archive.lock import locked, refuse_second_writer
from metaharness.archive.query import Table, run_query
from metaharness.archive.store import Archive
from metaharness.core import janitor
from metaharness.core.config import DEFAULT_CANDIDATES, FILE_NAME, BudgetConfig
from metaharness.core.config.file import load_config
from metaharness.core.errors import BudgetExhaustedError, InfrastructureError, UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.interrupts import run_to_end
from metaharness.core.keys import refuse_keys
from metaharness.core.needs import check_secrets
from metaharness.core.records import Candidate
from metaharness.core.seed import Seed, SeedFolder, SeedFolders
from metaharness.core.trees import File, Tree, read_tree
from metaharness.evaluation.audit.seal import refuse_broken_seal, refuse_leaky_files
from metaharness.evaluation.bench import Bench, Setting
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.evaluator import NEEDS_ISOLATION
from metaharness.evaluation.setup import chosen_by_auto
from metaharness.evaluation.splitting import splits_of
from metaharness.models import open_model
from metaharness.models.budget import Budget
from metaharness.models.gateway import Gateway, check_priced
from metaharness.models.prices import Prices
from metaharness.promotion.transfer import judge_transfer
from metaharness.proposers.base import MANIFEST, read_proposal
from metaharness.proposers.choice import ProposerChoice
from metaharness.proposers.command import command_files
from metaharness.proposers.knobs import find_knobs
from metaharness.proposers.workspace import prepare_workspace, write_workspace
from metaharness.sandboxes import open_sandbox
from metaharness.sandboxes.base import Sandbox
from metaharness.sandboxes.cluster import on_cluster
from metaharness.search.final import judge_frontier, judge_named
from metaharness.search.forecast import refuse_hopeless_budget
from metaharness.search.incumbency import restore_incumbent
from metaharness.search.intake import UNFINISHED, admit, as_draft, judge, twin_of
from metaharness.search.loop import Search
from metaharness.search.meter import keep_time
from metaharness.search.reevaluation import carry, worth_carrying
from metaharness.search.seeding import add_seeds, evaluate_seeds
from metaharness.tasks import load_task
from metaharness.tasks.base import Task


class Project:
    """Each command checks what it can before it writes or spends anything."""

    def __init__(self, folder: Path, emit: Listener = lambda event: None) -> None:
        self.root = root = project_root(folder)
        self.config = load_config(root / FILE_NAME)
        self.layout = Layout(root / FOLDER)
        self.seed_folders = SeedFolders(self.config.harness, root)
        self.emit = emit

    def archive(self) -> Archive:
        return Archive(self.layout.root)

    def search(self, limits: BudgetConfig, *, heldout: bool = True) -> None:
        task, settings = self.task(), self.config.proposer
        seeds = self.seeds(task)
        choice = ProposerChoice(self.config, self.root, task.files, self.emit, priced=limits.usd is not None)
        if settings.kind == "tuner" and limits.candidates != 0 and not self._has_knobs(seeds):
            fix = "Declare one, such as SHOTS: Literal[0, 3, 5] = 0, or choose another `kind` under [proposer]."
            raise UserError("has no knobs for the tuner to turn", fix, where=self.root / self.config.harness.paths[0])
        if limits.only_usd and all(
            Prices(model).free for model in (self.config.model, choice.model, self.config.task.judge) if model
        ):
            self.emit(Notice(f"Nothing here costs money, so the search ends after {DEFAULT_CANDIDATES} candidates."))
            limits = limits.model_copy(update={"candidates": DEFAULT_CANDIDATES})
        refuse_hopeless_budget(self.setting(task, limits))

        async def work() -> None:
            async with AsyncExitStack() as stack:
                proposer = await choice.open(stack)
                opening = self.bench("search", task, limits, seeds, foreign_code=settings.kind != "tuner")
                bench = await stack.enter_async_context(opening)
                refuse_broken_seal(bench.seal_check, bench.archive)
                ending = await Search(bench, proposer(bench), choice.gateway(bench)).run(seeds)
                self.emit(Notice(f"The search has ended: {ending}."))
                if not heldout:
                    self.emit(Notice("`metaharness heldout` runs the held-out stage when you want it."))
                elif bench.archive.status(bench.archive.find("seed")) == "evaluated":
                    try:
                        await judge_frontier(bench)
                        await judge_transfer(bench)
                    except BudgetExhaustedError as error:
                        self.emit(Notice(f"Held-out is not finished: {error.problem}. {error.fix}"))

        run_to_end(work())

    def submit(self, folder: Path, name: str | None, parents: Sequence[str], hypothesis: str | None) -> Candidate:
        task = self.task()
        seeds = self.seeds(task)
        needs_class = not self.config.harness.command
        own = {place.path: seed.tree for place, seed in zip(self.seed_folders, seeds, strict=True)}
        files = own.get(folder.resolve()) or read_tree(folder, task.files)
        proposal = read_proposal(name or folder.resolve().name, files, needs_class=needs_class)
        if proposal.problem:
            content = "harness.py" if needs_class else "the whole harness"
            raise UserError(
                proposal.problem, f"Name a folder with {content} and, if you like, {MANIFEST}.", where=folder
            )
        refuse_keys(files, self.config, folder)
        lineage = [p if p == "seed" else self.archive().find(p).id for p in parents or proposal.parents]

        async def work() -> Candidate:
            async with self.bench("submit", task, self.limits(), seeds, foreign_code=True) as bench:
                await evaluate_seeds(bench, seeds)
                await restore_incumbent(bench)
                stated = replace(proposal, parents=lineage, hypothesis=hypothesis or proposal.hypothesis)
                draft = as_draft(bench, stated, "submit")
                candidate = twin_of(bench.archive, draft.tree)
                if candidate is None or bench.archive.status(candidate) not in UNFINISHED:
                    candidate = admit(bench, draft)
                if bench.archive.status(candidate) in UNFINISHED:
                    await judge(bench, candidate)
                return candidate

        return run_to_end(work())

    def heldout(self, names: Sequence[str]) -> None:
        archive = self.archive()
        archive.find("seed")
        found = {name: archive.find(name) for name in names}
        task = self.task()
        seeds = self.seeds(task)

        async def work() -> None:
            async with self.bench("heldout", task, self.limits(), seeds) as bench:
                await evaluate_seeds(bench, seeds)
                await restore_incumbent(bench)
                # After a change of study or of seed, these two names mean other candidates than they did above.
                named = [bench.archive.find(name) if name in ("seed", "promoted") else found[name] for name in names]
                await (judge_named(bench, named) if named else judge_frontier(bench))
                await judge_transfer(bench)

        run_to_end(work())

    def reevaluate(self, names: Sequence[str], *, everything: bool = False) -> None:
        archive = self.archive()
        if not archive.studies:
            raise UserError("the archive is empty", "Run `metaharness search` first.", where=self.layout.root)
        named = [archive.find(name) for name in names]
        task = self.task()
        seeds = self.seeds(task)

        async def work() -> None:
            async with self.bench("reevaluate", task, self.limits(), seeds) as bench:
                objectives = self.config.search.objectives
                chosen = named or worth_carrying(bench.archive, objectives, everything=everything)
                await evaluate_seeds(bench, seeds)
                await restore_incumbent(bench)
                await carry(bench, [*chosen, *bench.archive.in_study("pending")])

        run_to_end(work())

    def workspace(self, folder: Path) -> None:
        """Spends nothing and, once there is an archive, only reads it."""
        around = [place for place in self.seed_folders if folder.resolve().is_relative_to(place.path)]
        if any(not place.holds_project or self.root.is_relative_to(folder.resolve()) for place in around):
            raise UserError("is inside the seed, and would become a part of it", "Name another folder.", where=folder)
        task = self.task()

        async def begin() -> None:
            seeds = self.seeds(task)
            async with self.bench("workspace", task, self.limits(), seeds) as bench:
                add_seeds(bench, seeds)
            self.emit(Notice("The seed has no traces yet. `metaharness search --candidates 0` evaluates it."))

        archive = self.archive()
        if not archive.studies or archive.seed is None:
            run_to_end(begin())
        setting = self.setting(task, self.limits())
        with janitor.scratch() as scratch:
            write_workspace(prepare_workspace(setting, len(archive.iterations) + 1, 1, by_hand=Path(scratch)), folder)
        self.seed_folders.keep_out(folder)

    def sql(self, query: str, *, unseal: bool = False) -> Table:
        with self.queryable(query, unseal=unseal) as path:
            return run_query(path, query)

    @contextmanager
    def queryable(self, query: str, *, unseal: bool) -> Iterator[Path]:
        """A database that is up to date, and has all that the query needs.

        An unsealing is recorded once the block succeeds, or fails with an error that tells of held-out episodes.
        """
        self.layout.check_format()
        try:
            with database.for_query(self.layout, query, "unsealed" if unseal else "user") as path:
                yield path
        except UserError as error:
            if unseal and error.problem != self._sealed_failure(query):
                self.archive().unseal(f"sql {query}")
            raise
        if unseal:
            self.archive().unseal(f"sql {query}")

    def _sealed_failure(self, query: str) -> str | None:
        """How a query fails without the held-out episodes. An error that is the same with them shows nothing."""
        try:
            self.sql(query)
        except UserError as error:
            return error.problem
        return None

    def limits(self, **flags: str | None) -> BudgetConfig:
        return self.config.budget.overridden(flags)

    def data_paths(self) -> list[Path]:
        """The files and folders that the project file names as data, resolved. No output may replace one."""
        task = self.config.task
        names = [*task.files, task.seeds, task.corpus, *self.config.controls.datasets]
        tables = (part.sources(self.root).values() for part in (task, *map(task.narrowed, task.datasets)))
        return [path.resolve() for path in chain((self.root / name for name in names if name), *tables)]

    def task(self) -> Task:
        task = load_task(self.config.task, self.root, self.emit, self.seed_folders.claims)
        task.files = [*task.files, *(self.root / name for name in self.config.controls.datasets)]
        return task

    def seeds(self, task: Task) -> list[Seed]:
        return [self._seed(folder, task) for folder in self.seed_folders]

    def _seed(self, folder: SeedFolder, task: Task) -> Seed:
        harness, seed = self.config.harness, self.seed_folders.read(folder, task.files)
        checked = read_proposal("seed", seed.tree, needs_class=not harness.command)
        if checked.problem:
            fix = "Correct `path` under [harness]" + (
                "." if harness.command else ", or give the `command` that starts it."
            )
            raise UserError(checked.problem.partition(";")[0], fix, where=self.root / folder.written)
        refuse_keys(checked.tree, self.config, self.root / folder.written)
        return replace(seed, tree=checked.tree)

    def shown_files(self, task: Task, seeds: Sequence[Seed]) -> Tree:
        """All of the user's own that a proposer is given, apart from the data. The paths start at the project."""
        files = {FILE_NAME: File(f"{task.description}\n{self.config.proposer.guidance}".encode(errors="replace"))}
        for folder, seed in zip(self.seed_folders, seeds, strict=True):
            files |= {Path(folder.written, name).as_posix(): file for name, file in seed.tree.items()}
        with suppress(UserError):  # only a search needs these, and it says what is wrong with them
            files |= command_files(self.config.proposer, self.root, task.files)
        return files

    async def open_sandbox(self, task: Task, emit: Listener) -> Sandbox:
        """`auto` keeps to what it chose before, as another sandbox would start a new study."""
        settings = self.config.sandbox
        chosen = chosen_by_auto(self.archive()) if settings.kind == "auto" else None
        if chosen is None or settings.image or settings.dockerfile:
            return await open_sandbox(settings, self.root, task.files, emit)
        try:
            return await open_sandbox(settings.model_copy(update={"kind": chosen}), self.root, task.files, emit)
        except InfrastructureError as error:
            fix = "Run the same command again when it is back. Or set another `kind` under [sandbox], for a new study."
            raise InfrastructureError(f"this project's scores are from {chosen}, and {error.problem}", fix) from None

    def _has_knobs(self, seeds: list[Seed]) -> bool:
        archive = self.archive()
        others = archive.in_study("evaluated") if archive.studies else []
        return any(
            find_knobs(tree, self.config.harness.editable)
            for tree in chain((seed.tree for seed in seeds), map(archive.source, others))
        )

    def setting(self, task: Task, limits: BudgetConfig) -> Setting:
        archive = self.archive()
        splits = splits_of(task, self.config.task, archive)
        return Setting(self.config, task, splits, archive, Budget(limits, archive))

    @asynccontextmanager
    async def bench(
        self,
        command: str,
        task: Task,
        limits: BudgetConfig,
        seeds: Sequence[Seed] = (),
        *,
        foreign_code: bool = False,
        enter_study: bool = True,
    ) -> AsyncIterator[Bench]:
        """`seeds` are those that the command will put in the archive, where proposers read them."""
        config, emit = self.config, self.emit
        wanted = {name: model for name, model in (("model", config.model), ("task.judge", config.task.judge)) if model}
        for section, settings in wanted.items() if limits.usd is not None else ():
            check_priced(settings, section)
        check_secrets(config)
        refuse_second_writer(self.layout)
        if not self.layout.root.exists():
            self.setting(task, limits)  # so that data which cannot be split leaves no archive behind
        async with AsyncExitStack() as stack:
            models = {}
            for section, settings in wanted.items():
                models[section] = await open_model(settings, self.root, emit)
                stack.push_async_callback(models[section].close)
            sandbox = await self.open_sandbox(task, emit)
            if foreign_code and config.sandbox.kind == "auto" and sandbox.name == "process":
                raise UserError(
                    "without a sandbox, only the seed and the tuner's variants of it are run", NEEDS_ISOLATION
                )
            if config.harness.placement == "world" and sandbox.name != "docker":
                raise UserError('placement = "world" needs a Docker sandbox', 'Set kind = "docker" under [sandbox].')
            if config.search.executor == "ray":
                sandbox = await on_cluster(sandbox, self.root, task.files, emit)
            await task.prepare(sandbox, emit)
            stack.enter_context(locked(self.layout, command))
            setting = self.setting(task, limits)
            gateways = {name: Gateway(wanted[name], model, setting.budget, emit) for name, model in models.items()}
            gateway, judging = gateways.get("model"), gateways.get("task.judge")
            links = {folder.written: folder.links for folder in self.seed_folders}
            bench = Bench(**vars(setting), sandbox=sandbox, gateway=gateway, judge=judging, emit=emit, links=links)
            if seeds:
                refuse_leaky_files(bench.seal_check, self.shown_files(task, seeds))
            for notice in bench.splits.notices:
                emit(Notice(notice))
            if enter_study:
                bench.enter_study()
            stack.enter_context(_publishing(bench.archive))
            stack.callback(bench.budget.tick, force=True)
            async with task_group() as group:
                meter = group.create_task(keep_time(bench))
                yield bench
                meter.cancel()


@contextmanager
def _publishing(archive: Archive) -> Iterator[None]:
    """What stopped a command matters more than that its database, which can be rebuilt, is not published."""
    try:
        yield
    except BaseException:
        with suppress(OSError, InfrastructureError):
            database.publish(archive)
        raise
    finally:
        archive.close()
    database.publish(archive)
