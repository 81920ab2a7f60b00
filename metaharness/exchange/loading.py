"""`metaharness.load`: an exported harness, at work in the user's own program."""

import asyncio
import json
import secrets
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from metaharness.core.config import ModelConfig, SandboxConfig, plain_message
from metaharness.core.errors import UserError
from metaharness.core.needs import declared
from metaharness.core.records import Json, storable
from metaharness.core.trees import BUNDLE, read_tree
from metaharness.evaluation.recorder import Recorder
from metaharness.exchange.bundle import FORMAT
from metaharness.models import open_model
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import Channel, connect
from metaharness.sandboxes.host import Host
from metaharness.tasks.base import Attempt, Changes, Grade, RefusedActionError

T = TypeVar("T")
_HARBOR_SECONDS = 900.0


class _Use(Attempt):
    def __init__(self, world: Callable[..., Any] | None) -> None:
        self._world = world

    async def act(self, name: str, arguments: dict[str, Json]) -> Json:
        if self._world is None:
            raise RefusedActionError("run() was given no `world`")
        return storable(await asyncio.to_thread(self._world, name, **arguments))

    async def grade(self, answer: Json, changes: Changes) -> Grade:
        raise NotImplementedError("a harness in use is not graded")


class LoadedHarness:
    """Made by `load`. It lives in a child process, as it did in the search, and threads may call `run` at once."""

    def __init__(self, folder: Path, model: Mapping[str, Any], dataset: str | None = None) -> None:
        self._folder, self._dataset = folder, dataset
        self._setup = _read_setup(folder, dataset)
        # It runs in no sandbox, so a plug-in's need not be installed.
        limits = {key: value for key, value in self._setup["sandbox"].items() if key not in ("kind", "options")}
        self._limits = SandboxConfig.model_validate(limits)
        unstated = self._setup["task"] == "harbor" and "timeout" not in self._setup["sandbox"]
        self._timeout = _HARBOR_SECONDS if unstated else self._limits.timeout
        self._source = read_tree(folder)
        self._gateway: Gateway | None = None
        self._channel: Channel | None = None
        self._models, self._process = AsyncExitStack(), AsyncExitStack()
        self._running: set[asyncio.Task[Json]] = set()
        self._starting = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._wait(self._open(model))
        except BaseException:
            self.close()
            raise

    def run(
        self, input: Any, *, folder: str | PathLike[str] | None = None, world: Callable[..., Any] | None = None
    ) -> Any:
        """The harness's answer. It works in `folder`, and `episode.world.call(...)` calls `world(...)`."""
        if folder is not None and not Path(folder).is_dir():
            raise UserError("no such folder", where=folder)
        place = {"path": folder and str(Path(folder).resolve()), "files": None, "artifacts": None}
        try:
            given = storable(input)
        except ValueError as error:
            raise UserError(f"the input cannot be sent: {error}", "Give a JSON value.") from None
        return self._wait(self._run(given, place, world))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._wait(self._shut())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, work: Coroutine[None, None, T]) -> T:
        if self._loop.is_closed():
            work.close()
            raise UserError("the harness is closed", "Load it again.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise UserError("the harness was closed while it ran") from None
        finally:
            future.cancel()

    async def _shut(self) -> None:
        for run in self._running:
            run.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._process.aclose()
        await self._models.aclose()

    async def _open(self, changes: Mapping[str, Any]) -> None:
        stated = self._setup["model"] or {}
        if changes.get("provider", stated.get("provider")) != stated.get("provider"):
            stated = {}  # one provider's server and key are not for another
        if settings := {key: value for key, value in {**stated, **changes}.items() if value is not None}:
            try:
                config = ModelConfig.model_validate(settings)
            except ValidationError as error:
                first = error.errors()[0]
                problem = " ".join(["`model`:", *map(str, first["loc"]), plain_message(first["msg"])])
                raise UserError(problem, "It takes the keys of [model].") from None
            model = await open_model(config, self._folder, lambda event: None)
            self._models.push_async_callback(model.close)
            self._gateway = Gateway(config, model, None)
        await self._started()

    async def _started(self) -> Channel:
        async with self._starting:
            if self._channel is None or self._channel.death:
                await self._process.aclose()
                self._channel = await self._build()
            return self._channel

    async def _build(self) -> Channel:
        command, train, saved = (
            self._setup["command"],
            *(
                self._folder / BUNDLE / n
                for n in ("train.jsonl", f"snapshot-{self._dataset}" if self._dataset else "snapshot")
            ),
        )
        if not train.is_file():
            raise UserError(
                "no such file", "Export again, or put an empty file there to go without examples.", where=train
            )
        launch = Launch("command" if command else "harness", self._source)
        channel = await self._process.enter_async_context(connect(Host(self._limits), launch))
        examples = (
            e for e in map(json.loads, train.read_bytes().splitlines()) if e.pop("dataset", None) == self._dataset
        )
        arguments = {"train": list(examples), "labels": self._setup["labels"]}
        if (corpus := train.with_name("corpus.jsonl")).is_file():
            arguments["corpus"] = list(map(json.loads, corpus.read_bytes().splitlines()))
        state = str(self._folder / BUNDLE / "state") if declared(self._source).state else None
        arguments["granted"] = {"secrets": {}, "state": state}  # it has the user's own environment
        if command:
            arguments |= {"command": command, "keep": self._limits.output}
        else:
            arguments |= {"saved": saved.read_text() if saved.exists() else None, "watch": None}
        await Recorder(self._limits, self._gateway, Caller("train", patience=self._limits.setup_timeout)).perform(
            channel, "build", **arguments
        )
        return channel

    async def _run(self, given: Json, folder: dict[str, Json], world: Callable[..., Any] | None) -> Json:
        if task := asyncio.current_task():
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        channel = await self._started()
        recorder = Recorder(self._limits, self._gateway, Caller("search", patience=self._timeout), _Use(world))
        arguments = {"input": given, "seed": secrets.randbits(64), "has_world": world is not None, "folder": folder}
        return await recorder.perform(channel, "run", fork=True, **arguments)


def _read_setup(folder: Path, dataset: str | None) -> dict[str, Json]:
    path = folder / BUNDLE / "provenance.json"
    if not path.is_file():
        raise UserError("is not an exported harness", "Make one with: metaharness export promoted DIR", where=folder)
    try:
        provenance = json.loads(path.read_bytes())
        if provenance["format"] > FORMAT:
            raise UserError("was written by a later release", "Upgrade metaharness.", where=path)
        setup = {key: provenance["setup"][key] for key in ("task", "labels", "command", "model", "sandbox")}
        labels = provenance["setup"].get("datasets", {None: setup["labels"]})
        if dataset not in labels:
            fix = "Leave out `dataset`." if None in labels else f"Give `dataset`, as one of: {', '.join(labels)}."
            raise UserError(f"has no dataset {dataset!r}" if dataset else "has several datasets", fix, where=folder)
        return setup | {"labels": labels[dataset]}
    except (ValueError, LookupError, TypeError):
        raise UserError("is damaged", "Export the harness again.", where=path) from None


def load(
    folder: str | PathLike[str], *, model: Mapping[str, Any] | None = None, dataset: str | None = None
) -> LoadedHarness:
    """Start the harness that `metaharness export` wrote to `folder`. It runs with your rights, in no sandbox.

    It calls the model that it was searched with. `model` overrides keys of that, as under [model].
    If it was searched on several datasets, `dataset` says whose labels, examples and memory it has.
    """
    if not isinstance(model or {}, Mapping):
        raise UserError("`model` is not a dict", f'Write model={{"name": {model!r}}}.')
    return LoadedHarness(Path(folder).resolve(), model or {}, dataset)
