"""`python`: the user's own episodes, grader and world, from a file or a plug-in that runs on the host."""

import asyncio
import hashlib
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import fields, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import get_args

from metaharness.core.config import TaskConfig
from metaharness.core.errors import HarnessError, InfrastructureError, UserError, suggest
from metaharness.core.events import Listener, Notice
from metaharness.core.interrupts import in_thread
from metaharness.core.playback import Playback
from metaharness.core.records import SEALED, Episode, Json, Split, as_text, digest, storable
from metaharness.guest import descriptors
from metaharness.sandboxes.base import Sandbox
from metaharness.sandboxes.episode_resources import LENT, Lent
from metaharness.tasks.base import Attempt, Changes, Grade, RefusedActionError, Task, TaskUnavailableError
from metaharness.tasks.graders.versions import versioned
from metaharness.tasks.seeds import read_seeds
from metaharness.tasks.tables import read_table
from metaharness.tasks.task_file import Source, line_in, placing_faults

_CLOSING_SECONDS = 3  # for a world to save itself, or remove its containers; Ctrl-C waits little longer


class _UserCodeError(Exception):
    """The user's code raised. Only the error's own words travel on: a traceback would quote the grader."""

    def __init__(self, words: str, line: int | None) -> None:
        super().__init__(words)
        self.line = line


def _plain(value: Json) -> Json:
    if isinstance(value, Mapping):
        return storable({key: _plain(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return storable(value.tolist() if hasattr(value, "tolist") else value)


class _Attempt(Attempt):
    """A world and its grader get one thread, so that they can neither stall the search nor outlive it."""

    def __init__(self, task: "PythonTask", episode: Episode, sandbox: Sandbox, run_folder: Path | None) -> None:
        self._task = task
        self._patience = sandbox.config.setup_timeout
        self._lent = Lent(sandbox.identity if sandbox.name == "docker" else None)
        self._run_folder = run_folder
        self._episode = deepcopy(episode)
        self._world: object = None
        self._work: SimpleQueue[tuple[Callable[[], Json], Future[Json]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        LENT.set(self._lent)
        while work := self._work.get():
            function, future = work
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except (UserError, HarnessError) as error:
                    future.set_exception(error)
                except (ConnectionError, TimeoutError) as error:
                    future.set_exception(TaskUnavailableError(f"{self._task.path.name} raised {error!r}"))
                except BaseException as error:  # noqa: BLE001 - handed to the caller
                    if descriptors.ran_out(error):
                        future.set_exception(TaskUnavailableError("too many files are open; raise `ulimit -n`"))
                        continue
                    future.set_exception(
                        _UserCodeError(f"{type(error).__name__}: {error}"[:2000], line_in(error, self._task.path))
                    )
        with self._lent.closing:
            if callable(close := getattr(self._world, "close", None)):
                close()

    async def _call(self, function: Callable[[], Json]) -> Json:
        future: Future[Json] = Future()
        self._work.put((function, future))
        return await asyncio.wrap_future(future)

    async def _open_world(self) -> None:
        def build() -> None:
            if self._world is None:
                kind = self._task.module.World
                keeps = self._run_folder and "run_folder" in inspect.signature(kind).parameters
                self._world = kind(self._episode, run_folder=self._run_folder) if keeps else kind(self._episode)

        if not self._task.has_world or self._world is not None:
            return
        try:
            await self._call(build)
        except _UserCodeError as error:  # no harness has had a hand in it, so no score may come of it
            said = "" if self._episode.split in SEALED else f": {error}"
            raise InfrastructureError(f"World(episode) failed{said}", "Correct it.", where=self._task.path) from None

    async def act(self, name: str, arguments: dict[str, Json]) -> Json:
        if name not in self._task.methods:
            raise RefusedActionError(f"the world has no action {name!r}", suggest(name, self._task.methods))
        await self._open_world()
        try:
            return await self._call(lambda: _plain(getattr(self._world, name)(**arguments)))
        except _UserCodeError as error:
            raise RefusedActionError(str(error)) from None

    async def grade(self, answer: Json, changes: Changes) -> Grade:
        try:
            async with asyncio.timeout(self._patience):
                return await self._grade(answer)
        except TimeoutError:
            raise HarnessError("the grader did not finish on this answer") from None

    async def _grade(self, answer: Json) -> Grade:
        await self._open_world()
        arguments = [self._episode, deepcopy(answer), *([self._world] if self._task.has_world else [])]
        try:
            grade: Grade = await self._call(lambda: self._task.read_grade(self._task.module.grade(*arguments)))
        except _UserCodeError as error:
            raise HarnessError(f"the grader failed on this answer, at line {error.line}: {error}") from None
        return grade

    async def close(self) -> None:
        self._work.put(None)
        if self._run_folder or self._lent.containers:
            await in_thread(lambda: self._thread.join(_CLOSING_SECONDS))
        elif self._world is not None:
            self._thread.join(0.05)  # most worlds close at once; the last one should not be cut off at exit


class PythonTask(Task):
    def __init__(self, config: TaskConfig, project: Path, emit: Listener, source: Source) -> None:
        self.path, self.name, self.module = source.path, source.name, source.members
        self.scale = config.scale
        tables, seeds = config.sources(project), [] if config.seeds is None else [project / config.seeds]
        with placing_faults(self.path):
            self.has_world = inspect.isclass(getattr(self.module, "World", None))
            self._check_functions(has_table=bool(tables or seeds))
            if seeds:
                self.episodes = self._seeded(read_seeds(seeds[0], emit))
            else:
                self.episodes = list(_from_tables(config, tables, emit)) if tables else self._read_episodes()
        own = sorted({*source.files, *(project / name for name in config.files)})
        hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in own]
        self.grader = versioned("python", digest(hashes, source.identity) if source.identity else digest(hashes))
        self.files = [*tables.values(), *seeds, *own, *source.hidden]
        members = inspect.getmembers(self.module.World, inspect.isfunction) if self.has_world else []
        self.methods = {name: action for name, action in members if name[0] != "_" and name != "close"}
        self.description = "\n\n".join(filter(None, [config.description, source.description, self.scale.words]))
        self.actions = "\n".join(_described(name, action) for name, action in self.methods.items())
        targets = Counter(as_text(episode.target) for episode in self.episodes)
        self._stratified = len(targets) <= len(self.episodes) / 4

    def _check_functions(self, *, has_table: bool) -> None:
        if has_table and hasattr(self.module, "episodes"):
            problem = "has `episodes`, and [task] names a table or seeds too"
            raise UserError(problem, "Remove one of them.", where=self.path)
        grading = ["episode", "answer", *(["world"] if self.has_world else [])]
        for name, parameters in [*[("episodes", list[str]())] * (not has_table), ("grade", grading)]:
            function = getattr(self.module, name, None)
            try:
                inspect.signature(function).bind(*parameters)  # type: ignore[arg-type]
            except TypeError:
                function = None
            if function is None or inspect.iscoroutinefunction(function):
                fix = f"Define it as: def {name}({', '.join(parameters)})"
                fix += ". It gets `world` only if there is a class World." * (name == "grade" and not self.has_world)
                raise UserError(f"has no suitable function `{name}`", fix, where=self.path)

    def _seeded(self, seeds: list[str]) -> list[Episode]:
        if not self.has_world:
            raise UserError("has no class World to make from the seeds", "Define one.", where=self.path)
        shared = _plain(getattr(self.module, "INPUT", None))
        return [Episode(shared, seed) for seed in seeds]

    def _read_episodes(self) -> list[Episode]:
        items = self.module.episodes()
        episodes = []
        names = [field.name for field in fields(Episode)]
        for number, item in enumerate(items.to_dict("records") if hasattr(items, "to_dict") else items, 1):
            where = f"{self.path}, episode {number}"
            if isinstance(item, Mapping) and "input" in item and set(item) <= set(names):
                item = Episode(**item)
            if not isinstance(item, Episode) or item.split not in (None, *get_args(Split)):
                fix = f"Yield metaharness.Episode(input, target), or a dict with keys among {', '.join(names)}."
                raise UserError(
                    "is not an episode", f"{fix} A split is train, search, selection or heldout.", where=where
                )
            try:
                group, row_id = (None if name is None else str(name) for name in (item.group, item.id))
                given, target = _plain(item.input), _plain(item.target)
                episodes.append(replace(item, input=given, target=target, group=group, id=row_id))
            except ValueError as error:
                raise UserError(str(error), "Inputs and targets must be JSON values.", where=where) from None
        if len({episode.split is None for episode in episodes}) > 1:
            raise UserError("gives some episodes a split, but not all", "Give all or none.", where=self.path)
        return episodes

    def read_grade(self, value: Json) -> Grade:
        values = dict(value) if isinstance(value, Mapping) else {"score": value}
        playback = bytes(values.pop("playback")) if isinstance(values.get("playback"), Playback) else b""
        if any(isinstance(item, Playback) for item in values.values()):
            raise UserError("grade() returned a Playback under another key", 'Name it "playback".', where=self.path)
        values = {str(name): item.tolist() if hasattr(item, "tolist") else item for name, item in values.items()}
        numbers = {name: float(item) for name, item in values.items() if isinstance(item, int | float)}
        if "score" not in numbers:
            fix = 'Return a number, a bool, or a dict with a "score".'
            raise UserError("grade() returned no score", fix, where=self.path)
        if unusable := [name for name, number in numbers.items() if not math.isfinite(number)]:
            raise HarnessError(f"the grader's {unusable[0]} for this answer is not a finite number")
        score = numbers.pop("score")
        if outside := self.scale.outside(score):
            raise UserError(
                f"grade() returned {outside}", "Set score_range = [lowest, highest] under [task].", where=self.path
            )
        details = {name: item for name, item in values.items() if not isinstance(item, int | float)}
        return Grade(score, numbers, _plain(details), playback=playback)

    def stratum(self, episode: Episode) -> str:
        return as_text(episode.target) if self._stratified else ""

    def attempt(self, episode: Episode, sandbox: Sandbox, run_folder: Path | None = None) -> _Attempt:
        return _Attempt(self, episode, sandbox, run_folder)


def _described(name: str, action: Callable[..., Json]) -> str:
    arguments = ", ".join(list(inspect.signature(action).parameters)[1:])
    return f"- `{name}({arguments})` {inspect.getdoc(action) or ''}".strip()


def _from_tables(config: TaskConfig, paths: Mapping[Split | None, Path], emit: Listener) -> Iterator[Episode]:
    """Values stay as they are read: only the grader knows what they mean."""
    for split, path in paths.items():
        table = read_table(path, [config.input, config.target], config.sheet)
        has_target = "target" in config.model_fields_set or table.has_column(config.target)
        wanted = {"input": config.input, "target": config.target if has_target else None, "group": config.group}
        table.unify(wanted.values())
        columns = {role: table.column(name) for role, name in wanted.items() if name is not None}
        if columns["input"] == columns.get("target"):
            raise UserError(f"{columns['input']!r} is both the input and the target", "Name two columns.", where=path)
        for notice in table.review(columns.values()):
            emit(Notice(notice))
        ids = table.ids(config.id)
        for (line, row), row_id in zip(table.rows, ids, strict=True):
            if empty := [name for name in columns.values() if row.get(name) in (None, "")]:
                raise UserError(f"{empty[0]!r} is empty", "Fill it in, or delete the row.", where=table.where(line))
            values = {role: row[name] for role, name in columns.items()}
            group = config.group and as_text(values["group"])
            yield Episode(values["input"], values.get("target"), group, split, id=row_id)
