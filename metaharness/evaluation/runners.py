"""One harness on all of a task's datasets. Each has its own sandboxes, its own lessons and its own snapshot."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Self

from metaharness.core.records import Role
from metaharness.core.trees import Tree, write_atomically
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.outcome import Outcome
from metaharness.evaluation.runner import Runner
from metaharness.tasks.splits import Item


class Runners:
    """`snapshots` are the files, by dataset, in which what it learns is kept."""

    def __init__(
        self, bench: Bench, source: Tree, role: Role, snapshots: Mapping[str, Path] = {}, *, anew: bool = False
    ) -> None:
        saved = {name: path.read_text() for name, path in snapshots.items() if path.exists()}
        self._bench, self._snapshots, self._stack = bench, snapshots, AsyncExitStack()
        self._each = {
            name: Runner(part, source, role, saved.get(name), anew=anew) for name, part in bench.parts.items()
        }

    async def __aenter__(self) -> Self:
        for runner in self._each.values():
            await self._stack.enter_async_context(runner)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def build_seconds(self) -> float:
        return sum(runner.build_seconds for runner in self._each.values())

    async def prepare(self, role: Role, keep: Callable[[str, Outcome], None], lessons: int | None = None) -> None:
        """`keep` gets the dataset too, and `lessons` limits how much of each train split is taught."""
        for name, runner in self._each.items():
            await runner.prepare(self._bench.parts[name].splits.items["train"][:lessons], role, partial(keep, name))
            if runner.snapshot is not None and (path := self._snapshots.get(name)) and not path.exists():
                write_atomically(path, runner.snapshot.encode())

    async def run(self, item: Item, trial: int, stored: Outcome | None = None) -> Outcome:
        """A `stored` run is only graded."""
        bench = self._bench
        runner = self._each[item.dataset if bench.splits.parts else ""]
        async with bench.slots.slot(bench.config, bench.emit, has_world=bench.task.has_world):
            return await (runner.regrade(stored) if stored else runner.run(item, trial))
