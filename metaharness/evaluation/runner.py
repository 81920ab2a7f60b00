"""Runs one harness on episodes: picks a sandbox for each run, and repeats a run that was not the harness's fault."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Self

from metaharness.archive.store import Archive
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.events import Notice
from metaharness.core.files.trees import Tree
from metaharness.core.files.writing import write_atomically
from metaharness.core.keys import redact
from metaharness.core.records import Role
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.episode import EpisodePlayer, SmokeRun
from metaharness.evaluation.harness import SandboxedHarness, SharedFileError
from metaharness.evaluation.outcome import RunOutcome
from metaharness.evaluation.pool import SandboxPool
from metaharness.evaluation.recorder import DoubtfulTimeoutError, Recorder
from metaharness.evaluation.runtime import Runtime
from metaharness.evaluation.training import MAX_LOST_MACHINES, Trainer
from metaharness.sandboxes.base import NodeLostError
from metaharness.sandboxes.channel import JobDiedError
from metaharness.tasks.splits import Item

logger = logging.getLogger(__name__)

_CANNOT_FORK = (
    "{}, and episodes must not share that. So each episode imports the function in a sandbox of its own, which is "
    'slower. To say that this is intended, set isolation = "fresh" under [sandbox].'
)


class HarnessRunner:
    """Runs one harness in one role. Use it with `async with`, which ends its sandboxes.

    Two candidates, or two splits, never share a sandbox. Each of the task's datasets has its own sandboxes, its own
    training and its own snapshot. `snapshot_files` says, by dataset, where what the harness has learned is stored.
    With `ignore_cache`, replies that were stored by an earlier run are paid for again. `changed_files` are those in
    which the harness differs from its parent. `smoke` is given for a proposer's smoke run.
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
        changed_files: Sequence[str] = (),
        smoke: SmokeRun | None = None,
    ) -> None:
        self._data = data
        self._runtime = runtime
        self._snapshot_files = snapshot_files or {}
        self._runners: dict[str, _DatasetRunner] = {}
        for name, dataset in data.datasets.items():
            harness = SandboxedHarness(dataset, runtime, source, self._snapshot_files.get(name), changed_files)
            player = EpisodePlayer(harness, dataset, runtime, archive, ignore_cache=ignore_cache, smoke=smoke)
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

    async def run(self, item: Item, trial: int, before_try: Callable[[], None] = lambda: None) -> RunOutcome:
        """Run and grade one episode.

        A failure of the episode is reported in the outcome. Only what concerns more than this episode is raised, such
        as an empty budget. A try that does not count is repeated, and `before_try` is called before each.
        """
        runner = self._runners[self._data.dataset_of(item)]
        async with self._slot():
            return await runner.run(item, trial, before_try)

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
        self.pool = SandboxPool(partial(harness.build, self._build_recorder, shared=True), self._useful_sandboxes)
        self._runtime = runtime
        self._has_told_of_obstacle = False

    def _useful_sandboxes(self) -> int:
        """A harness that keeps state between episodes needs them all in one sandbox."""
        return 1 if self.harness.needs.state else self._runtime.sandbox.machine_count

    def _build_recorder(self) -> Recorder:
        """A function has no snapshot, so its import calls the model again. It gets the first build's cached replies."""
        repeats_first_build = self._runtime.config.harness.function and self.role != "smoke"
        return self.player.setup_recorder("train" if repeats_first_build else self.role, "build")

    async def run(self, item: Item, trial: int, before_try: Callable[[], None]) -> RunOutcome:
        """Run an episode. Run it again if it needs its own sandbox, timed out doubtfully or lost its machine."""
        lost_machines = 0
        outcome = RunOutcome(item, trial)
        while True:
            before_try()
            outcome.discard_service_calls()  # An earlier try's requests were really sent, so the trace keeps them.
            outcome = RunOutcome(item, trial, trace=[event for event in outcome.trace if event["kind"] == "service"])
            try:
                await self._run_once(item, outcome)
            except SharedFileError:
                logger.debug("A forked run was about to change a shared file, and is repeated in a sandbox of its own")
                continue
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

    async def _run_once(self, item: Item, outcome: RunOutcome) -> None:
        trial = outcome.trial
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

    async def _play_with_second_chance(self, item: Item, outcome: RunOutcome) -> None:
        """Play an episode. If its sandbox dies, another episode may be to blame, so play it again in one of its own."""
        alone = self._runtime.config.isolated and not self.harness.needs.state
        try:
            await self._play(item, outcome, alone=alone, is_last_try=False)
        except JobDiedError as death:
            logger.debug("A run's sandbox died, and the run is repeated in a sandbox of its own")
            outcome.start_second_try(str(death))
            await self._play(item, outcome, alone=True, is_last_try=True)

    async def _play(self, item: Item, outcome: RunOutcome, *, alone: bool, is_last_try: bool) -> None:
        if self.harness.runs_in_world:
            await self.player.play(item, outcome, self.role, None, fork=False, is_last_try=is_last_try)
            return
        if not alone and not self.harness.fork_obstacle:
            async with self.pool.channel() as channel:
                if not self.harness.fork_obstacle:  # the pool's first build may just have found one
                    await self.player.play(item, outcome, self.role, channel, fork=True)
                    return
        # The obstacle is in the harness's words, which could quote a held-out episode.
        if not alone and self.role == "search" and not self._has_told_of_obstacle:
            self._has_told_of_obstacle = True
            notice = _CANNOT_FORK.format(self.harness.fork_obstacle)
            self._runtime.emit(Notice(redact(notice, self.harness.secrets)))
        await self._play_alone(item, outcome, is_last_try=is_last_try)

    async def _play_alone(self, item: Item, outcome: RunOutcome, *, is_last_try: bool) -> None:
        """Play an episode in a sandbox of its own. The build's requests to services go in the episode's trace."""
        recorders: list[Recorder] = []

        def new_recorder() -> Recorder:
            recorders.append(self._build_recorder())
            return recorders[0]

        async with AsyncExitStack() as sandbox:
            try:
                built = await sandbox.enter_async_context(self.harness.build(new_recorder, shared=False))
            finally:
                for recorder in recorders:
                    outcome.trace += [event for event in recorder.trace if event["kind"] == "service"]
            await self.player.play(item, outcome, self.role, built.channel, fork=False, is_last_try=is_last_try)
