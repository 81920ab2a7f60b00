"""One harness in its sandboxes: built once, taught if it learns, then run on episodes."""

import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from typing import Self

from metaharness.core.config import Needs
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.keys import concealed, project_keys
from metaharness.core.needs import check_secrets, granted, secret_values
from metaharness.core.records import Json, Role, digest
from metaharness.core.trees import Tree, fingerprint
from metaharness.evaluation.audit.reaching import private_names
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import TimedOutError
from metaharness.evaluation.judge import judged
from metaharness.evaluation.outcome import Outcome
from metaharness.evaluation.placed import run_in_world
from metaharness.evaluation.pool import Pool
from metaharness.evaluation.recorder import DoubtfulTimeoutError, Recorder
from metaharness.models.budget import TICKED, Amounts
from metaharness.models.caller import Caller
from metaharness.sandboxes.base import Launch, LostError
from metaharness.sandboxes.channel import Channel, DiedError, connect
from metaharness.sandboxes.files import LIMITS, packed
from metaharness.tasks.base import Attempt, Changes, Grade
from metaharness.tasks.splits import Item

SMOKE_EPISODES = 5
_LESSON_TRIES = 3
_LOSSES = 5  # of workers, that a build or an episode outlasts


class Runner:
    """Serves one candidate on one split: two candidates, or two splits, never share a sandbox."""

    def __init__(
        self, bench: Bench, source: Tree, role: Role, snapshot: str | None = None, *, anew: bool = False
    ) -> None:
        """`anew` pays for replies again that are kept from an earlier run."""
        check_secrets(bench.config)
        self._anew = anew
        self._identity = digest(bench.archive.study.id, fingerprint(source))
        self._bench = bench
        self._source = source
        self._role = role
        self._limits = bench.config.sandbox
        self._in_world = bench.config.harness.placement == "world"
        self._sandboxes = AsyncExitStack()
        self._pool = Pool(partial(self._built, shared=True), lambda: 1 if self.needs.state else bench.sandbox.width)
        self._missed: set[tuple[str | None, int]] = set()
        self._doubted: set[tuple[str | None, int]] = set()  # runs that get no reused replies
        self._lesson = 0
        self.snapshot = snapshot
        self.build_seconds = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._sandboxes.aclose()
        await self._pool.close()

    @cached_property
    def needs(self) -> Needs:
        return granted(self._source, self._bench.config)

    @cached_property
    def _secrets(self) -> dict[str, str]:
        config = self._bench.config
        secrets = secret_values(config.harness.allow.secrets)
        return {value: name for name, value in secrets.items()} | project_keys(config)

    def _recorder(
        self, role: Role, step: str, outcome: Outcome | None = None, attempt: Attempt | None = None
    ) -> Recorder:
        """A stream that breaks costs a run. Only a scored episode's first run takes that risk, to see it flow."""
        bench, limits, item = self._bench, self._limits, outcome and outcome.item
        owner = None if bench.config.search.cache else [self._identity, role, item and item.id]
        run = (item and item.id, outcome.trial if outcome else 0)
        caller = Caller(
            role,
            bench.archive.replies(role),
            scope=[owner, "search" if role == "smoke" else role, step, outcome and outcome.trial],
            episode=item.key if item else "",
            former_episode=item.id if item else "",
            patience=(attempt and attempt.timeout) or (limits.timeout if outcome else limits.setup_timeout),
            unbroken=outcome is None or role in ("train", "smoke") or run in self._missed,
            anew=self._anew or run in self._doubted,
        )
        return Recorder(limits, bench.gateway, caller, attempt)

    def _begun(self, item: Item, role: Role) -> str:
        """Lessons and smoke runs are run again after a kill. This marks those that the budget has counted."""
        return digest("begun", self._identity, role, item.id)

    def _is_counted(self, item: Item, role: Role) -> bool:
        return (
            role in TICKED and not self._anew and bool(self._bench.archive.replies(role).get(self._begun(item, role)))
        )

    def _start_episode(self, item: Item, role: Role) -> None:
        if not self._is_counted(item, role):
            self._bench.budget.start_episode(role)
            if role in TICKED:
                self._bench.archive.replies(role).put(self._begun(item, role), "yes")

    async def prepare(self, lessons: Sequence[Item], role: Role, keep: Callable[[Outcome], None]) -> None:
        """Build the harness. If that involved the model or learning, later builds start from a snapshot."""

        def kept(outcome: Outcome) -> None:
            outcome.conceal(self._secrets)
            keep(outcome)

        if self._in_world:
            return
        try:
            try:
                await self._prepare(lessons, role, kept)
            except DiedError:  # as with an episode, only a second death is the harness's own
                await self._sandboxes.aclose()
                await self._prepare(lessons, role, kept)
        except HarnessError as error:
            raise HarnessError(concealed(str(error), self._secrets)) from None

    async def _prepare(self, lessons: Sequence[Item], role: Role, keep: Callable[[Outcome], None]) -> None:
        """A lesson that was cut short may be half learned, so learning starts again, with the replies that it had."""
        losses, misses = 0, Counter[int]()
        while True:
            self._lesson = 0
            try:
                return await self._prepare_once(lessons, role, keep)
            except LostError:
                if (losses := losses + 1) > _LOSSES:
                    raise
            except UnavailableError:
                misses[self._lesson] += 1
                if not self._lesson or misses[self._lesson] == _LESSON_TRIES:
                    raise
            except DoubtfulTimeoutError:
                self._doubted.add((lessons[self._lesson - 1].id if self._lesson else None, 0))
            await self._sandboxes.aclose()

    async def _prepare_once(self, lessons: Sequence[Item], role: Role, keep: Callable[[Outcome], None]) -> None:
        if self.snapshot is not None:
            await self._pool.warm()
            return
        recorder, setup = self._recorder(role, "build"), Outcome(None)
        try:
            channel, learns = await self._sandboxes.enter_async_context(self._built(recorder, shared=True))
        finally:
            setup.absorb(recorder)
            if setup.trace:
                keep(setup)
        if learns:
            await self._teach(channel, lessons, role, keep)
        if not (learns or recorder.calls):
            self._pool.adopt(channel, self._sandboxes.pop_all())
            return
        saved = await self._recorder(role, "save").perform(channel, "save")
        self.snapshot = str(saved)
        await self._sandboxes.aclose()
        await self._pool.warm()

    async def _teach(
        self, channel: Channel, items: Sequence[Item], role: Role, keep: Callable[[Outcome], None]
    ) -> None:
        """It starts only if it can end. After a stop it starts from the first lesson, with the replies that it had."""
        self._bench.budget.require(Amounts(episodes=sum(not self._is_counted(item, role) for item in items)), role)
        failures = 0
        for number, item in enumerate(items, 1):
            outcome, self._lesson = Outcome(item), number
            self._start_episode(item, role)
            try:
                try:
                    await self._play(channel, outcome, role, fork=False)
                except HarnessError as error:
                    outcome.fail(error, self._bench.task)
                    failures += 1
                    if isinstance(error, DiedError | TimedOutError) or failures == number == SMOKE_EPISODES:
                        raise type(error)(f"failed while learning: {error}") from None
                await self._give_feedback(channel, outcome, role)
            finally:
                keep(outcome)
        self._lesson = 0

    async def _give_feedback(self, channel: Channel, outcome: Outcome, role: Role) -> None:
        assert outcome.item and outcome.grade
        feedback = {"score": outcome.grade.score, "target": outcome.item.episode.target, **outcome.grade.details}
        recorder = self._recorder(role, "learn", outcome)
        try:
            await recorder.perform(channel, "learn", answer=outcome.answer, feedback=feedback)
        finally:
            outcome.absorb(recorder)

    @asynccontextmanager
    async def _built(self, recorder: Recorder | None = None, *, shared: bool) -> AsyncIterator[tuple[Channel, bool]]:
        bench, command = self._bench, self._bench.config.harness.command
        jobs = bench.config.search.concurrency if shared else 1
        launch = Launch("command" if command else "harness", self._source, jobs=jobs, network=self.needs.network)
        watch = {
            "private": private_names(bench.task, bench.config),
            "network": self.needs.network,
            "confined": "network" in bench.sandbox.enforces,
        }
        how = {"command": command, "keep": self._limits.output} if command else {"saved": self.snapshot, "watch": watch}
        how["granted"] = {"secrets": secret_values(self.needs.secrets), "state": "state" if self.needs.state else None}
        given: dict[str, Json] = {"train": bench.train, "labels": bench.labels, "corpus": bench.corpus}
        started = time.monotonic()
        async with connect(bench.sandbox, launch) as channel:
            recorder = recorder or self._recorder(self._role, "build")
            built = await recorder.perform(channel, "build", **given, **how)
            self.build_seconds = time.monotonic() - started
            yield channel, built == {"learns": True}

    async def run(self, item: Item, trial: int, losses: int = _LOSSES) -> Outcome:
        """Raises only what concerns more than this episode, such as an empty budget."""
        budget, outcome = self._bench.budget, Outcome(item, trial)
        self._start_episode(item, self._role)
        try:
            try:
                await self._try(outcome, alone=self._bench.config.isolated and not self.needs.state)
            except DiedError as death:
                outcome.trace.append({"kind": "log", "fields": {"run_again_alone_because": str(death)}})
                await self._try(outcome, alone=True)
        except DoubtfulTimeoutError as error:
            if (item.id, trial) in self._doubted:  # the time went on building the harness
                outcome.fail(error, self._bench.task)
        except (HarnessError, UnavailableError) as error:
            outcome.fail(error, self._bench.task)
        finally:
            if outcome.grade is None:
                budget.refund_episode(self._role)
                self._missed.add((item.id, trial))
        if outcome.grade is None and outcome.cause is None:
            self._doubted.add((item.id, trial))
            return await self.run(item, trial, losses)
        if isinstance(outcome.cause, LostError) and losses:
            return await self.run(item, trial, losses - 1)
        outcome.conceal(self._secrets)
        return outcome

    async def _try(self, outcome: Outcome, *, alone: bool) -> None:
        if self._in_world:
            await self._play(None, outcome, self._role, fork=False)
        elif alone:
            async with self._built(shared=False) as (channel, _):
                await self._play(channel, outcome, self._role, fork=False)
        else:
            async with self._pool.channel() as channel:
                await self._play(channel, outcome, self._role, fork=True)

    async def _play(self, channel: Channel | None, outcome: Outcome, role: Role, *, fork: bool) -> None:
        assert outcome.item is not None
        attempt = self._bench.task.attempt(outcome.item.episode, self._bench.sandbox)
        try:
            await attempt.open()
            async with AsyncExitStack() as stack:
                beside = Launch("command", beside=attempt.container)
                channel = channel or await stack.enter_async_context(connect(self._bench.sandbox, beside))
                recorder = self._recorder(role, "run", outcome, attempt)
                try:
                    answer = await self._answer(channel, recorder, attempt, outcome, fork=fork)
                finally:
                    outcome.absorb(recorder)
            if len(json.dumps(answer)) > self._limits.output:
                raise HarnessError(f"the answer is larger than {self._limits.output:,} bytes")
            outcome.answered(answer, recorder.changes)
            outcome.grade = await self._grade(attempt, role, outcome.item, answer, recorder.changes)
        finally:
            await attempt.close()

    async def _grade(self, attempt: Attempt, role: Role, item: Item, answer: Json, changes: Changes) -> Grade:
        if judge := self._bench.judge:
            return await judged(self._bench, judge, role, item, answer)
        return await attempt.grade(answer, changes)

    async def regrade(self, outcome: Outcome) -> Outcome:
        """Grade a stored run, which the harness has no part in any more."""
        bench, item = self._bench, outcome.item
        assert item is not None
        self._start_episode(item, self._role)
        attempt = bench.task.attempt(item.episode, bench.sandbox)
        try:
            if outcome.has_answer:
                await attempt.open()
                outcome.grade = await self._grade(attempt, self._role, item, outcome.answer, Changes())
            else:
                outcome.grade = bench.task.forfeit(item.episode)
        except (HarnessError, UnavailableError) as error:
            outcome.fail(error, bench.task)
        finally:
            await attempt.close()
            if outcome.grade is None:
                bench.budget.refund_episode(self._role)
        outcome.conceal(self._secrets)
        return outcome

    async def _answer(
        self, channel: Channel, recorder: Recorder, attempt: Attempt, outcome: Outcome, *, fork: bool
    ) -> Json:
        task, item = self._bench.task, outcome.item
        assert item is not None
        # Not from the episode's id: that hashes the target, which a harness could then find by trying labels.
        seed = int(digest(task.grader, item.key, outcome.trial), 16)
        if self._in_world:
            return await run_in_world(self._bench, self._source, attempt, channel, recorder, item.episode.input, seed)
        folder = {
            "path": None,
            "files": None if attempt.files is None else packed(attempt.files),
            "artifacts": LIMITS if attempt.wants_artifacts else None,
        }
        return await recorder.perform(
            channel, "run", fork=fork, input=item.episode.input, seed=seed, has_world=task.has_world, folder=folder
        )
