"""One harness in its sandboxes: built once, taught if it learns, then run on episodes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from metaharness.errors import HarnessError, UnavailableError
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import TimedOutError
from metaharness.evaluation.recorder import Recorder
from metaharness.models.budget import Amounts
from metaharness.records import Cost, EpisodeStatus, Json, Role, Trace, digest
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import Channel, DiedError, connect
from metaharness.tasks.base import Grade, Task
from metaharness.tasks.splits import Item
from metaharness.trees import Tree

SMOKE_EPISODES = 5
_LESSON_TRIES = 3


@dataclass
class Outcome:
    """`item` is None for the building of the harness."""

    item: Item | None
    trial: int = 0
    status: EpisodeStatus = "ok"
    grade: Grade | None = None
    answer: Json = None
    error: str = ""
    cause: HarnessError | UnavailableError | None = None
    cost: Cost = field(default_factory=Cost)
    seconds: float = 0.0
    trace: Trace = field(default_factory=list)

    @property
    def events(self) -> Trace:
        """The whole trace: what happened, between the input and the grade."""
        if self.item is None:
            return self.trace
        events = [{"kind": "input", "input": self.item.episode.input}, *self.trace]
        if self.grade:
            extras = self.grade.details | ({"metrics": self.grade.metrics} if self.grade.metrics else {})
            events.append({"score": self.grade.score} | extras | {"kind": "grade"})
        return events

    def absorb(self, recorder: Recorder) -> None:
        self.trace += recorder.trace
        self.cost += recorder.cost
        self.seconds = round(self.seconds + recorder.clock.elapsed, 4)

    def fail(self, error: HarnessError | UnavailableError, task: Task) -> None:
        assert self.item is not None
        self.cause, self.error = error, str(error)
        self.trace.append({"kind": "error", "message": self.error})
        if isinstance(error, UnavailableError):
            self.status, self.grade = "unavailable", None
        else:
            self.status = "timeout" if isinstance(error, TimedOutError) else "error"
            self.grade = task.forfeit(self.item.episode)


async def _patiently(step: Callable[[], Awaitable[None]]) -> None:
    for _ in range(_LESSON_TRIES - 1):
        with suppress(UnavailableError):
            return await step()
    return await step()


class Runner:
    """Serves one candidate on one split: two candidates, or two splits, never share a sandbox."""

    def __init__(self, bench: Bench, source: Tree, role: Role, snapshot: str | None = None) -> None:
        self._bench = bench
        self._source = source
        self._role = role
        self._limits = bench.config.sandbox
        self._sandboxes = AsyncExitStack()
        self._shared: Channel | None = None
        self._broken: HarnessError | None = None
        self._starting = asyncio.Lock()
        self.snapshot = snapshot
        self.build_seconds = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._sandboxes.aclose()

    async def prepare(self, lessons: Sequence[Item], role: Role, keep: Callable[[Outcome], None]) -> None:
        """Build the harness. If that involved the model or learning, later builds start from a snapshot."""
        try:
            await self._prepare(lessons, role, keep)
        except DiedError:  # as with an episode, only a second death is the harness's own
            await self._sandboxes.aclose()
            await self._prepare(lessons, role, keep)

    async def _prepare(self, lessons: Sequence[Item], role: Role, keep: Callable[[Outcome], None]) -> None:
        if self.snapshot is not None:
            await self._shared_channel()
            return
        recorder, setup = Recorder(self._bench, role, self._limits.setup_timeout), Outcome(None)
        try:
            channel, learns = await self._sandboxes.enter_async_context(self._built(recorder, shared=True))
        finally:
            setup.absorb(recorder)
            if setup.trace:
                keep(setup)
        if learns:
            await self._teach(channel, lessons, role, keep)
        if not (learns or recorder.calls):
            self._shared = channel
            return
        saved = await Recorder(self._bench, role, self._limits.setup_timeout).perform(channel, "save")
        self.snapshot = str(saved)
        await self._sandboxes.aclose()
        await self._shared_channel()

    async def _teach(
        self, channel: Channel, items: Sequence[Item], role: Role, keep: Callable[[Outcome], None]
    ) -> None:
        """Learning cannot be resumed half way, so it starts only if it can end, and outlasts passing faults."""
        self._bench.budget.require(Amounts(episodes=len(items)), role)
        failures = 0
        for number, item in enumerate(items, 1):
            outcome = Outcome(item)
            self._bench.budget.start_episode(role)
            try:
                try:
                    await _patiently(partial(self._play, channel, outcome, role, fork=False))
                except HarnessError as error:
                    outcome.fail(error, self._bench.task)
                    failures += 1
                    if isinstance(error, DiedError | TimedOutError) or failures == number == SMOKE_EPISODES:
                        raise type(error)(f"failed while learning: {error}") from None
                await _patiently(partial(self._give_feedback, channel, outcome, role))
            finally:
                keep(outcome)

    async def _give_feedback(self, channel: Channel, outcome: Outcome, role: Role) -> None:
        assert outcome.item and outcome.grade
        feedback = {"score": outcome.grade.score, "target": outcome.item.episode.target, **outcome.grade.details}
        recorder = Recorder(self._bench, role, self._limits.timeout)
        try:
            await recorder.perform(channel, "learn", answer=outcome.answer, feedback=feedback)
        finally:
            outcome.absorb(recorder)

    @asynccontextmanager
    async def _built(self, recorder: Recorder | None = None, *, shared: bool) -> AsyncIterator[tuple[Channel, bool]]:
        bench = self._bench
        launch = Launch("harness", self._source, jobs=bench.config.search.concurrency if shared else 1)
        started = time.monotonic()
        async with connect(bench.sandbox, launch) as channel:
            recorder = recorder or Recorder(bench, self._role, self._limits.setup_timeout)
            built = await recorder.perform(
                channel, "build", train=bench.train, labels=bench.labels, saved=self.snapshot
            )
            self.build_seconds = time.monotonic() - started
            yield channel, built == {"learns": True}

    async def _shared_channel(self) -> Channel:
        async with self._starting:
            if self._broken:
                raise self._broken
            if self._shared is None or self._shared.death:
                await self._sandboxes.aclose()
                try:
                    self._shared, _ = await self._sandboxes.enter_async_context(self._built(shared=True))
                except HarnessError as error:
                    self._broken = None if isinstance(error, DiedError) else error
                    raise
            return self._shared

    async def run(self, item: Item, trial: int) -> Outcome:
        """Raises only what concerns more than this episode, such as an empty budget."""
        budget, outcome = self._bench.budget, Outcome(item, trial)
        budget.start_episode(self._role)
        try:
            try:
                await self._try(outcome, alone=self._limits.isolation == "fresh")
            except DiedError as death:
                outcome.trace.append({"kind": "log", "fields": {"run_again_alone_because": str(death)}})
                await self._try(outcome, alone=True)
        except (HarnessError, UnavailableError) as error:
            outcome.fail(error, self._bench.task)
        finally:
            if outcome.grade is None:
                budget.refund_episode(self._role)
        return outcome

    async def _try(self, outcome: Outcome, *, alone: bool) -> None:
        if alone:
            async with self._built(shared=False) as (channel, _):
                await self._play(channel, outcome, self._role, fork=False)
        else:
            await self._play(await self._shared_channel(), outcome, self._role, fork=True)

    async def _play(self, channel: Channel, outcome: Outcome, role: Role, *, fork: bool) -> None:
        task, item = self._bench.task, outcome.item
        assert item is not None
        # Not from the episode's id: that hashes the target, which a harness could then find by trying labels.
        seed = int(digest(task.grader, item.key, outcome.trial), 16)
        with closing(task.attempt(item.episode)) as attempt:
            recorder = Recorder(self._bench, role, self._limits.timeout, attempt)
            try:
                answer = await recorder.perform(
                    channel, "run", fork=fork, input=item.episode.input, seed=seed, has_world=task.has_world
                )
            finally:
                outcome.absorb(recorder)
            if len(json.dumps(answer)) > self._limits.output:
                raise HarnessError(f"the answer is larger than {self._limits.output:,} bytes")
            outcome.answer = answer
            outcome.trace.append({"kind": "answer", "answer": answer})
            try:
                outcome.grade = await asyncio.wait_for(attempt.grade(answer), self._limits.setup_timeout)
            except TimeoutError:
                raise HarnessError("the grader did not finish on this answer") from None
