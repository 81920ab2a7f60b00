"""Lets several candidates race side by side, so that their checkpoints leave no slots idle.

A racing candidate runs its episodes in waves, and its checkpoints are looked at between them. The candidates that are
still in the race share the slots evenly. If a candidate's share is more than the runs up to its next checkpoint, its
wave goes on past that checkpoint. Those runs are wasted if the checkpoint stops it.

A wave's size depends only on how many candidates passed the checkpoints before it. Timing therefore never changes which
episodes are run.
"""

import asyncio
import math
from collections.abc import Callable, Sequence

from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.events import Activity
from metaharness.core.records import Candidate
from metaharness.evaluation.runtime import Runtime
from metaharness.evaluation.training import SMOKE_EPISODES
from metaharness.models.base import QueueingModel


def slots_to_fill(runtime: Runtime) -> int:
    """Return how many runs a race should keep under way.

    A model that queues its calls runs on this machine's processor, so more runs at once would only take longer.
    """
    if runtime.gateway and isinstance(runtime.gateway.model, QueueingModel):
        return 1
    return runtime.config.search.concurrency


def batch_size(slots: int) -> int:
    """Return how many candidates it takes to fill the slots. Each has a sandbox, so no more are run together."""
    return max(1, slots // SMOKE_EPISODES)


def wave_end(runs_done: int, checkpoint: int, slots: int, racers: int) -> int:
    """Return how many runs a candidate has after its next wave, when `racers` candidates share the slots."""
    share = max(1, slots // racers)
    return runs_done + share * math.ceil((checkpoint - runs_done) / share)


class Batch:
    """What the candidates that run side by side share: the slots, the budget and the progress line.

    `members` are in the order in which they were admitted.
    `finished` has the number of search runs of each member that an interrupted command finished. Such a member keeps
    its share of the waves that it took part in, so that a resumed batch runs the same episodes.
    `require_budget` raises BudgetExhaustedError if the budget may not be enough to finish every member.
    """

    def __init__(
        self,
        runtime: Runtime,
        members: Sequence[Candidate],
        finished: Sequence[int] = (),
        require_budget: Callable[[], None] = lambda: None,
    ) -> None:
        self.slots = asyncio.Semaphore(runtime.config.search.concurrency)
        self.require_budget = require_budget
        self._slots_to_fill = slots_to_fill(runtime)
        self._emit = runtime.emit
        self._finished = finished
        self._running = [member.id for member in members]
        self._budget_error: BudgetExhaustedError | None = None
        self._passed: dict[str, float] = dict.fromkeys(self._running, 0)  # each goes on after this many runs
        self._changed = asyncio.Event()
        self._progress: dict[str, Activity] = {}

    def go_on(self, member: Candidate, runs_done: float) -> None:
        """Note that a member goes on after `runs_done` runs. That is infinite if nothing can stop it any more."""
        self._passed[member.id] = max(self._passed[member.id], runs_done)
        self._wake()

    def leave(self, member: Candidate) -> None:
        """Note that a member's evaluation has ended, and that its status is on record."""
        self._running.remove(member.id)
        self._progress.pop(member.id, None)
        self._wake()

    def call_off(self, error: BudgetExhaustedError) -> None:
        """Make every member raise `error` at its next wait. None may be judged without a rival that is unfinished."""
        self._budget_error = error
        self._wake()

    async def wait_for_earlier(self, member: Candidate, checkpoint: int) -> None:
        """Wait until each earlier member has passed a checkpoint or left, as it may be this member's rival there."""
        await self._wait_for(self._running[: self._running.index(member.id)], checkpoint)

    async def racers_after(self, runs_done: int) -> int:
        """Return how many members go on after `runs_done` runs. This waits until that is known of every member."""
        await self._wait_for(self._running, runs_done)
        still_going = sum(passed >= runs_done for passed in self._passed.values())
        went_further = sum(runs > runs_done for runs in self._finished)
        return still_going + went_further

    def wave_end(self, runs_done: int, checkpoint: int, racers: int) -> int:
        return wave_end(runs_done, checkpoint, self._slots_to_fill, racers)

    def show_progress(self, member: Candidate, activity: Activity) -> None:
        """Report the members' progress as one. It has no score, since the first runs of a race are no fair sample."""
        self._progress[member.id] = activity
        activities = [self._progress[member_id] for member_id in sorted(self._progress)]
        label = ", ".join(each.label for each in activities)
        self._emit(Activity(label, sum(each.done for each in activities), sum(each.total for each in activities)))

    async def _wait_for(self, member_ids: Sequence[str], runs_done: int) -> None:
        while not self._budget_error:
            if all(self._passed[each] >= runs_done for each in member_ids if each in self._running):
                return
            await self._changed.wait()
        raise self._budget_error

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
