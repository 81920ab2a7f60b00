"""Runs one harness on episodes: picks a sandbox for each run, and repeats a run that was not the harness's fault."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Self

from metaharness.archive.store import Archive
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.files.trees import Tree
from metaharness.core.files.writing import write_atomically
from metaharness.core.records import Role
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.episode import EpisodePlayer
from metaharness.evaluation.harness import BuiltHarness, SandboxedHarness
from metaharness.evaluation.outcome import RunOutcome
from metaharness.evaluation.pool import SandboxPool
from metaharness.evaluation.recorder import DoubtfulTimeoutError
from metaharness.evaluation.runtime import Runtime
from metaharness.evaluation.training import MAX_LOST_MACHINES, Trainer
from metaharness.sandboxes.base import NodeLostError
from metaharness.sandboxes.channel import JobDiedError
from metaharness.tasks.splits import Item

logger = logging.getLogger(__name__)


class HarnessRunner:
    """Runs one harness in one role. Use it with `async with`, which ends its sandboxes.

    Two candidates, or two splits, never share a sandbox. Each of the task's datasets has its own sandboxes, its own
    training and its own snapshot. `snapshot_files` says, by dataset, where what the harness has learned is stored.
    With `ignore_cache`, replies that were stored by an earlier run are paid for again.
    """

    def __init__(
        self,
        data: TaskData,
        runtime: Runtime,
        archive: Archive,
        source: Tree,
        role: Role,
        *,
        snapshot_files: Mapping[str, Path] | None = None,
        ignore_cache: bool = False,
    ) -> None:
        self._data = data
        self._runtime = runtime
        self._snapshot_files = snapshot_files or {}
        self._runners: dict[str, _DatasetRunner] = {}
        for name, dataset in data.datasets.items():
            harness = SandboxedHarness(dataset, runtime, source, self._snapshot_files.get(name))
            player = EpisodePlayer(harness, dataset.task, runtime, archive, ignore_cache=ignore_cache)
            self._runners[name] = _DatasetRunner(harness, player, runtime, role)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with AsyncExitStack() as closing:
            for runner in self._runners.values():
                closing.push_async_callback(runner.pool.close)

    @property
    def build_seconds(self) -> float:
        """How long the harness took to start, summed over the datasets."""
        return sum(runner.harness.build_seconds for runner in self._runners.values())

    async def prepare(
        self, role: Role, on_outcome: Callable[[str, RunOutcome], None], max_train_episodes: int | None = None
    ) -> None:
        """Build the harness for each dataset and, if it learns, train it. Raises HarnessError if it does not load.

        `on_outcome` is called with the dataset's name and the outcome of the build, and of each train episode.
        """
        for name, runner in self._runners.items():
            train_episodes = self._data.datasets[name].splits.items["train"][:max_train_episodes]
            trainer = Trainer(runner.harness, runner.player, runner.pool, role, partial(on_outcome, name))
            await trainer.prepare(train_episodes)

            snapshot = runner.harness.snapshot
            path = self._snapshot_files.get(name)
            if snapshot is not None and path and not path.exists():
                write_atomically(path, snapshot.encode())

    async def run(self, item: Item, trial: int) -> RunOutcome:
        """Run and grade one episode.

        A failure of the episode is reported in the outcome. Only what concerns more than this episode is raised, such
        as an empty budget.
        """
        runner = self._runners[self._data.dataset_of(item)]
        async with self._slot():
            return await runner.run(item, trial)

    async def regrade(self, item: Item, stored: RunOutcome) -> RunOutcome:
        """Grade a stored run of an episode. The harness takes no part in this."""
        runner = self._runners[self._data.dataset_of(item)]
        async with self._slot():
            return await runner.player.regrade(item, stored, runner.role)

    def _slot(self) -> asyncio.Semaphore:
        runtime = self._runtime
        return runtime.slots.slot(runtime.config, runtime.emit, has_world=self._data.task.has_world)


class _DatasetRunner:
    """Runs the harness on the episodes of one dataset."""

    def __init__(self, harness: SandboxedHarness, player: EpisodePlayer, runtime: Runtime, role: Role) -> None:
        self.harness = harness
        self.player = player
        self.role = role
        self.pool = SandboxPool(partial(self._build, shared=True), self._useful_sandboxes)
        self._runtime = runtime

    def _useful_sandboxes(self) -> int:
        """A harness that keeps state between episodes needs them all in one sandbox."""
        return 1 if self.harness.needs.state else self._runtime.sandbox.machine_count

    def _build(self, *, shared: bool) -> AbstractAsyncContextManager[BuiltHarness]:
        return self.harness.build(partial(self.player.setup_recorder, self.role, "build"), shared=shared)

    async def run(self, item: Item, trial: int) -> RunOutcome:
        """Run an episode, and run it again after a doubtful timeout or the loss of the machine that it was on."""
        lost_machines = 0
        while True:
            try:
                outcome = await self._run_once(item, trial)
            except DoubtfulTimeoutError:
                logger.debug("A run timed out on cached replies, and is repeated without them")
                self.player.stop_using_cache(item, trial)
                continue
            if isinstance(outcome.cause, NodeLostError) and lost_machines < MAX_LOST_MACHINES:
                logger.info("A run lost its machine, and is repeated")
                lost_machines += 1
                continue
            outcome.redact(self.harness.secrets)
            return outcome

    async def _run_once(self, item: Item, trial: int) -> RunOutcome:
        outcome = RunOutcome(item, trial)
        self.player.charge_episode(item, self.role)
        try:
            await self._play_with_second_chance(item, outcome)
        except DoubtfulTimeoutError as error:
            if not self.player.stopped_using_cache(item, trial):
                raise
            self.player.fail(outcome, error)  # the time went on building the harness
        except (HarnessError, UnavailableError) as error:
            self.player.fail(outcome, error)
        finally:
            if outcome.grade is None:
                self._runtime.budget.refund_episode(self.role)
                self.player.note_unscored(item, trial)
        return outcome

    async def _play_with_second_chance(self, item: Item, outcome: RunOutcome) -> None:
        """Play an episode. If its sandbox dies, another episode may be to blame, so play it again in one of its own."""
        alone = self._runtime.config.isolated and not self.harness.needs.state
        try:
            await self._play(item, outcome, alone=alone)
        except JobDiedError as death:
            logger.debug("A run's sandbox died, and the run is repeated in a sandbox of its own")
            outcome.trace.append({"kind": "log", "fields": {"run_again_alone_because": str(death)}})
            await self._play(item, outcome, alone=True)

    async def _play(self, item: Item, outcome: RunOutcome, *, alone: bool) -> None:
        if self.harness.runs_in_world:
            await self.player.play(item, outcome, self.role, None, fork=False)
        elif alone:
            async with self._build(shared=False) as built:
                await self.player.play(item, outcome, self.role, built.channel, fork=False)
        else:
            async with self.pool.channel() as channel:
                await self.player.play(item, outcome, self.role, channel, fork=True)
