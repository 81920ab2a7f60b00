"""The operations of a sandbox that holds a harness."""

from __future__ import annotations

import os
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import CoroutineType
from typing import Any

from . import audit_hook, files, leftovers, loopback, snapshot
from .context import Context, Episode, Fields
from .link import RefusedError


def _move_to(folder: str) -> None:
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    os.chdir(folder)


@contextmanager
def _afresh(seed: int) -> Iterator[Path]:
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed % 2**32)
    with leftovers.scratch() as scratch:
        _move_to(str(scratch))
        try:
            yield scratch
        finally:
            if not leftovers.is_fork():
                _move_to(os.environ["HOME"])


class _Loaded:
    context: Context
    harness: Any
    episode: Episode

    def build(
        self,
        train: list[dict[str, Any]],
        labels: list[str],
        saved: str | None,
        granted: dict[str, Any],
        watch: dict[str, Any] | None,
        corpus: Iterable[dict[str, Any]] = (),
    ) -> dict[str, bool]:
        files.receive_grants(**granted)
        if watch:
            audit_hook.watch(**watch)
        source = os.environ["METAHARNESS_SOURCE"]
        sys.path.insert(0, source)
        os.chdir(source)  # so that a harness can open its own files by name while it is built
        random.seed(0)
        self.context = Context(train, labels, corpus)
        with loopback.serving_this_process():
            module = import_module("harness")
            if not callable(getattr(module, "Harness", None)):
                raise RefusedError("harness.py defines no class named Harness")
            self.harness = module.Harness(self.context) if saved is None else snapshot.load(saved, self.context)
        if not callable(getattr(self.harness, "run", None)):
            raise RefusedError("Harness has no method run(self, episode)")
        return {"learns": callable(getattr(self.harness, "learn", None))}

    def run(self, input: Any, seed: int, has_world: bool, folder: dict[str, Any]) -> Any:
        self.episode = Episode(input, seed, has_world)
        with _afresh(seed) as scratch:
            work = files.enter(folder, scratch)
            artifacts = files.Artifacts(work, **folder["artifacts"]) if folder["artifacts"] else None
            with loopback.serving_this_process():
                answer = self.harness.run(self.episode)
                if isinstance(answer, CoroutineType):
                    answer = import_module("asyncio").run(answer)  # a slow import
            if artifacts:
                artifacts.send()
            return answer

    def learn(self, answer: Any, feedback: dict[str, Any]) -> None:
        with loopback.serving_this_process():
            self.harness.learn(self.episode, answer, Fields(feedback))

    def save(self) -> str:
        return snapshot.save(self.harness, self.context)


_loaded = _Loaded()
OPERATIONS = {"build": _loaded.build, "run": _loaded.run, "learn": _loaded.learn, "save": _loaded.save}
