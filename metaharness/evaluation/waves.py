"""Takes one candidate through its race, a wave of runs at a time. `batch` decides how large each wave is."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from metaharness.core.records import Candidate
from metaharness.evaluation.batch import Batch
from metaharness.evaluation.concurrency import run_together
from metaharness.evaluation.data import Run
from metaharness.evaluation.runner import HarnessRunner
from metaharness.evaluation.scheduler import RunScheduler
from metaharness.evaluation.training import SMOKE_EPISODES


class EarlyStopping(Protocol):
    """A rule that can end a candidate's evaluation before all of its search runs are done."""

    runs: list[Run]  # all the search runs, in the order in which to make them; the smoke runs are first
    checkpoints: list[int]  # the numbers of runs after which the rule is asked

    def reason_to_stop(self, runs_done: int, /) -> str | None:
        """Return why the candidate should stop, or None. This may look only at the first `runs_done` of `runs`."""


@dataclass(frozen=True)
class RacedOut:
    """Why a candidate was stopped, and on which runs. Its last wave may have gone beyond those."""

    reason: str
    deciding_runs: list[Run]


class Waves:
    """The runs that follow a racing candidate's smoke runs.

    `seconds` is its share of the time that they took, which is about what they would have taken with every slot.
    """

    def __init__(self, candidate: Candidate, rule: EarlyStopping, batch: Batch, scheduler: RunScheduler) -> None:
        self.runs = rule.runs
        self.seconds = 0.0
        self._candidate = candidate
        self._rule = rule
        self._batch = batch
        self._scheduler = scheduler
        self._runs_done = SMOKE_EPISODES
        self._racers = 1

    async def run(self, runner: HarnessRunner) -> RacedOut | None:
        """Run until a checkpoint stops the candidate. Return None if it has made every run."""
        batch = self._batch
        batch.go_on(self._candidate, self._runs_done)
        self._racers = await batch.racers_after(self._runs_done)  # the budget is judged by every member's smoke runs

        for checkpoint in self._rule.checkpoints:
            if checkpoint > self._runs_done:
                batch.go_on(self._candidate, self._runs_done)
                await self._run_wave(runner, checkpoint)
            await batch.wait_for_earlier(self._candidate, checkpoint)
            if reason := self._rule.reason_to_stop(checkpoint):
                return RacedOut(reason, self.runs[:checkpoint])
            batch.go_on(self._candidate, checkpoint)

        batch.go_on(self._candidate, math.inf)
        if rest := self._scheduler.unscored(self.runs):
            await self._run_jobs(partial(self._scheduler.run, runner, rest))
        return None

    def leave(self) -> None:
        """Give up the candidate's share of the slots."""
        self._batch.leave(self._candidate)

    async def _run_wave(self, runner: HarnessRunner, checkpoint: int) -> None:
        """Make the runs up to a checkpoint, and as many after it as the candidate's share of the slots has room for."""
        start = self._runs_done

        async def run_to_checkpoint() -> None:
            await self._scheduler.run(runner, self._scheduler.pending(self.runs[start:checkpoint]))

        async def fill_idle_slots() -> None:
            self._racers = await self._batch.racers_after(start)
            self._runs_done = self._batch.wave_end(start, checkpoint, self._racers)
            await self._scheduler.run(runner, self._scheduler.pending(self.runs[checkpoint : self._runs_done]))

        await self._run_jobs(run_to_checkpoint, fill_idle_slots)

    async def _run_jobs(self, *jobs: Callable[[], Awaitable[None]]) -> None:
        self._batch.require_budget()
        started = time.monotonic()
        await run_together(*jobs)
        self.seconds += (time.monotonic() - started) / self._racers
