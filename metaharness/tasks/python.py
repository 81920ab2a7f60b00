"""`python`: the user's own episodes, grader and world, from a file that runs on the host."""

import asyncio
import hashlib
import inspect
import math
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import fields, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from types import ModuleType
from typing import get_args

from metaharness.config import TaskConfig
from metaharness.errors import HarnessError, InfrastructureError, UserError, suggest
from metaharness.records import SEALED, Episode, Json, Split, as_text, digest, storable
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Attempt, Changes, Grade, RefusedActionError, Task, TaskUnavailableError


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

    def __init__(self, task: "PythonTask", episode: Episode, patience: float) -> None:
        self._task = task
        self._patience = patience
        self._episode = deepcopy(episode)
        self._world: object = None
        self._work: SimpleQueue[tuple[Callable[[], Json], Future[Json]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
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
                    future.set_exception(
                        _UserCodeError(f"{type(error).__name__}: {error}"[:2000], _line(error, self._task.path))
                    )
        if callable(close := getattr(self._world, "close", None)):
            close()

    async def _call(self, function: Callable[[], Json]) -> Json:
        future: Future[Json] = Future()
        self._work.put((function, future))
        return await asyncio.wrap_future(future)

    async def _open_world(self) -> None:
        def build() -> None:
            if self._world is None:
                self._world = self._task.module.World(self._episode)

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
            return await asyncio.wait_for(self._grade(answer), self._patience)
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
        if self._world is not None:
            self._thread.join(0.05)  # most worlds close at once; the last one should not be cut off at exit


class PythonTask(Task):
    def __init__(self, config: TaskConfig, project: Path) -> None:
        self.path = project / (config.path or "task.py")
        self.name = self.path.stem
        self.scale = config.scale
        for path in (self.path, *(project / name for name in config.files)):
            if not path.is_file():
                raise UserError("no such file", "Correct `path` or `files` under [task].", where=path)
        try:
            self.module, imported = _import(self.path)
            self.has_world = inspect.isclass(getattr(self.module, "World", None))
            self._check_functions()
            self.episodes = self._read_episodes()
        except UserError:
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's own code, told with its place
            raise _placed(error, self.path) from None
        self.files = sorted({self.path, *imported, *(project / name for name in config.files)})
        self.grader = digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in self.files])
        members = inspect.getmembers(self.module.World, inspect.isfunction) if self.has_world else []
        self.methods = {name: action for name, action in members if name[0] != "_" and name != "close"}
        self.description = "\n\n".join(
            filter(None, [config.description, inspect.getdoc(self.module), self.scale.words])
        )
        self.actions = "\n".join(_described(name, action) for name, action in self.methods.items())
        targets = Counter(as_text(episode.target) for episode in self.episodes)
        self._stratified = len(targets) <= len(self.episodes) / 4

    def _check_functions(self) -> None:
        grading = ["episode", "answer", *(["world"] if self.has_world else [])]
        for name, parameters in (("episodes", []), ("grade", grading)):
            function = getattr(self.module, name, None)
            try:
                inspect.signature(function).bind(*parameters)  # type: ignore[arg-type]
            except TypeError:
                function = None
            if function is None or inspect.iscoroutinefunction(function):
                fix = f"Define it as: def {name}({', '.join(parameters)})"
                fix += ". It gets `world` only if there is a class World." * (name == "grade" and not self.has_world)
                raise UserError(f"has no suitable function `{name}`", fix, where=self.path)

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
                group = None if item.group is None else str(item.group)
                episodes.append(replace(item, input=_plain(item.input), target=_plain(item.target), group=group))
            except ValueError as error:
                raise UserError(str(error), "Inputs and targets must be JSON values.", where=where) from None
        if len({episode.split is None for episode in episodes}) > 1:
            raise UserError("gives some episodes a split, but not all", "Give all or none.", where=self.path)
        return episodes

    def read_grade(self, value: Json) -> Grade:
        values = dict(value) if isinstance(value, Mapping) else {"score": value}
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
        return Grade(score, numbers, _plain(details))

    def stratum(self, episode: Episode) -> str:
        return as_text(episode.target) if self._stratified else ""

    def attempt(self, episode: Episode, sandbox: Sandbox) -> _Attempt:
        return _Attempt(self, episode, sandbox.config.setup_timeout)


def _described(name: str, action: Callable[..., Json]) -> str:
    arguments = ", ".join(list(inspect.signature(action).parameters)[1:])
    return f"- `{name}({arguments})` {inspect.getdoc(action) or ''}".strip()


def _import(path: Path) -> tuple[ModuleType, list[Path]]:
    """Run the task file. Also returns the modules beside it that it imported, which are part of the grader."""
    folder, before = path.resolve().parent, set(sys.modules)
    module = sys.modules["metaharness_task"] = ModuleType("metaharness_task")
    module.__file__ = str(path)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    files = [Path(file) for name in set(sys.modules) - before if (file := vars(sys.modules[name]).get("__file__"))]
    return module, [file for file in files if file.is_relative_to(folder) and "site-packages" not in file.parts]


def _line(error: BaseException, path: Path) -> int | None:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return lines[-1] if lines else getattr(error, "lineno", None)


def _placed(error: BaseException, path: Path) -> UserError:
    line = _line(error, path)
    problem = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
    return UserError(problem, "Correct the task file.", where=f"{path}:{line}" if line else path)
