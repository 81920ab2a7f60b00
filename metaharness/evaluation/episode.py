"""Plays one episode from start to finish: opens the task's attempt, gets the harness's answer, and grades it."""

import json
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial

from metaharness.archive.attachments import store_file
from metaharness.archive.bodies import BodyStore
from metaharness.archive.storage.reply_cache import ReplyCache
from metaharness.archive.store import Archive
from metaharness.archive.vectors import store_vectors
from metaharness.core.errors import HarnessError, OutputLimitError, UnavailableError
from metaharness.core.files.trees import fingerprint
from metaharness.core.records import SEALED, Json, Role, Trace, as_text, digest
from metaharness.evaluation.clock import TIMEOUT, Clock
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.harness import SandboxedHarness
from metaharness.evaluation.limits import episode_clock, limits_in_force
from metaharness.evaluation.outcome import RunOutcome
from metaharness.evaluation.recorder import DoubtfulTimeoutError, Recorder
from metaharness.evaluation.runtime import Runtime
from metaharness.evaluation.service_calls import service_calls_in
from metaharness.models.base import Reply, Request
from metaharness.models.budget import TICK_COUNTED_ROLES, Amounts
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway
from metaharness.models.task_models import TaskModels
from metaharness.sandboxes.channel import Channel, JobDiedError
from metaharness.tasks.base import Attempt, AttemptContext, Changes
from metaharness.tasks.splits import Item

_KEPT_OF_LARGE_ANSWER = 10_000  # characters
_RunKey = tuple[str | None, int]  # an episode's id and a trial; the id is None for the building of the harness


def _run_key(item: Item | None, trial: int) -> _RunKey:
    return (item.id if item else None, trial)


@dataclass(frozen=True)
class SmokeRun:
    """One smoke run of a proposer's.

    A resumed iteration repeats it with the same `id`, and its episodes are then not counted again. With `cached_only`,
    an episode ends with no score at its first request that has no cached reply.
    """

    id: str
    cached_only: bool = False


class EpisodePlayer:
    """Plays episodes with one harness. It also decides which cached replies a run may reuse, and charges the budget.

    With `ignore_cache`, no run reuses a reply.
    """

    def __init__(
        self,
        harness: SandboxedHarness,
        data: TaskData,
        runtime: Runtime,
        archive: Archive,
        *,
        ignore_cache: bool,
        smoke: SmokeRun | None = None,
    ) -> None:
        self._harness = harness
        self._task = data.task
        self._train_ids = {item.id for item in data.splits.items["train"]}
        self._smoke = smoke
        self._cached_only = smoke is not None and smoke.cached_only
        self._runtime = runtime
        self._limits = limits_in_force(runtime.config, archive)
        self._archive = archive
        self._ignore_cache = ignore_cache
        self._harness_id = digest(archive.study.id, fingerprint(harness.source))
        self._unscored_runs: set[_RunKey] = set()
        self._uncached_runs: set[_RunKey] = set()

    # Playing and grading.

    async def play(
        self,
        item: Item,
        outcome: RunOutcome,
        role: Role,
        channel: Channel | None,
        *,
        fork: bool,
        is_last_try: bool = False,
    ) -> None:
        """Play an episode, and fill in `outcome` with its trace, cost, answer and grade.

        `channel` leads to the sandbox in which the harness is built. It is None for a harness that runs in the world.
        If this raises, `outcome` still has what happened up to then, and the grade of a world that is graded after a
        failure. A run whose process dies is played again, so it is only graded if it `is_last_try`.
        """
        task_models = self._task_models(item, outcome.trial, role)
        attempt = self._new_attempt(item, role, task_models)
        try:
            await attempt.open()
            try:
                async with AsyncExitStack() as stack:
                    if channel is None:
                        channel = await stack.enter_async_context(self._harness.connect_beside(attempt))
                    recorder = self._episode_recorder(role, "run", item, outcome.trial, attempt)
                    if task_models:
                        task_models.pause = recorder.clock.paused
                    try:
                        answer = await self._harness.answer(channel, recorder, attempt, item, outcome.trial, fork=fork)
                    finally:
                        outcome.add_recording(recorder)
                answer = self._within_size(answer, attempt)
            except HarnessError as failure:
                if attempt.is_graded_after_failure and not _is_played_again(failure, is_last_try=is_last_try):
                    await self._grade_after(failure, attempt, outcome)
                raise

            outcome.set_answer(answer, recorder.changes)
            changes = self._with_service_calls(recorder.changes, recorder.trace, role)
            outcome.grade = await attempt.grade(answer, changes)
        finally:
            await _close(attempt, task_models, outcome)

    def _within_size(self, answer: Json, attempt: Attempt) -> Json:
        """Return the answer. One that is too large fails the run, unless the world is graded without it."""
        if len(json.dumps(answer)) <= self._limits.output:
            return answer
        problem = f"the answer is larger than {self._limits.output:,} bytes (`output` under [sandbox])"
        if not attempt.is_graded_after_failure:
            raise OutputLimitError(problem)
        return f"[{problem}, so only its end is kept]\n{as_text(answer)[-_KEPT_OF_LARGE_ANSWER:]}"

    async def _grade_after(self, failure: HarnessError, attempt: Attempt, outcome: RunOutcome) -> None:
        """Grade the world that a failed harness has left. If grading fails too, the outcome tells of both."""
        try:
            outcome.grade = await attempt.grade(None, Changes())
        except (HarnessError, UnavailableError):
            self.fail(outcome, failure)
            raise

    async def regrade(self, item: Item, outcome: RunOutcome, role: Role) -> RunOutcome:
        """Grade the stored run `outcome`, and return it."""
        self.charge_episode(item, role)
        task_models = self._task_models(item, outcome.trial, role)
        attempt = self._new_attempt(item, role, task_models)
        try:
            if outcome.has_answer:
                await attempt.open()
                changes = self._with_service_calls(Changes(), outcome.trace, role)
                outcome.grade = await attempt.grade(outcome.answer, changes)
            else:
                outcome.grade = self._task.failure_grade(item.episode)
        except (HarnessError, UnavailableError) as error:
            outcome.fail(error, self._task)
        finally:
            await _close(attempt, task_models, outcome)
            if outcome.grade is None:
                self._runtime.budget.refund_episode(role)
        outcome.redact(self._harness.secrets)
        return outcome

    async def give_feedback(self, item: Item, outcome: RunOutcome, role: Role, channel: Channel) -> None:
        """Call the harness's `learn` with the grade and the target of a train episode."""
        assert outcome.grade is not None
        feedback = {"score": outcome.grade.score, "target": item.episode.target, **outcome.grade.details}
        recorder = self._episode_recorder(role, "learn", item, outcome.trial, None)
        try:
            await recorder.perform(channel, "learn", answer=outcome.answer, feedback=feedback)
        finally:
            outcome.add_recording(recorder)

    def fail(self, outcome: RunOutcome, error: HarnessError | UnavailableError) -> None:
        """End `outcome` with an error."""
        outcome.fail(error, self._task)

    def _with_service_calls(self, changes: Changes, trace: Trace, role: Role) -> Changes:
        if not self._task.reads_service_calls:
            return changes
        return replace(changes, service_calls=service_calls_in(trace, BodyStore.of(self._archive.layout, role)))

    def _new_attempt(self, item: Item, role: Role, task_models: TaskModels | None) -> Attempt:
        if self._runtime.recorded_attempt:
            return self._runtime.recorded_attempt()
        grader_model = None
        if judge := self._runtime.judge:
            grader_model = MeteredGraderModel(judge, self._archive.replies(role), role, item.id, self._cached_only)
        context = AttemptContext(self._runtime.sandbox, grader_model=grader_model, models=task_models)
        return self._task.new_attempt(item.episode, context)

    def _task_models(self, item: Item, trial: int, role: Role) -> TaskModels | None:
        """Return a run's task models. Candidates share the replies of one trial of one episode, and trials do not."""
        scope = [self._cache_scope(role, "task", item.id, trial), item.id]
        caller = Caller(
            role,
            self._archive.replies(role),
            scope,
            buffer_streams=True,
            ignore_cache=self._ignore_cache,
            cached_only=self._cached_only,
        )
        return self._runtime.task_models_for(caller, self._limits.calls)

    # Recorders, and the cached replies that they may reuse.

    def setup_recorder(self, role: Role, step: str) -> Recorder:
        """Return a recorder for a step that belongs to no episode: "build" or "save"."""
        caller = Caller(
            role,
            self._archive.replies(role),
            scope=self._cache_scope(role, step, None, None),
            timeout=self._limits.setup_timeout,
            buffer_streams=True,
            ignore_cache=self._ignore_cache or self.stopped_using_cache(None, 0),
            cached_only=self._cached_only,
        )
        recorder = self._new_recorder(caller, None, None)
        if role == "train":  # a replay may have to start the harness as this did
            recorder.store_vectors = partial(store_vectors, self._archive.layout)
        return recorder

    def _episode_recorder(self, role: Role, step: str, item: Item, trial: int, attempt: Attempt | None) -> Recorder:
        # A stream that breaks costs the whole run, whereas a buffered one can be retried unseen. Only the first try at
        # a scored episode takes that risk, so that the harness sees its replies flow as it would in production.
        buffer_streams = role in ("train", "smoke") or _run_key(item, trial) in self._unscored_runs
        clock = self._new_clock(attempt)
        caller = Caller(
            role,
            self._archive.replies(role),
            scope=self._cache_scope(role, step, item.id, trial),
            episode=item.key,
            former_episode=item.id,
            timeout=clock.longest_wait,
            buffer_streams=buffer_streams,
            ignore_cache=self._ignore_cache or self.stopped_using_cache(item, trial),
            cached_only=self._cached_only,
        )
        recorder = self._new_recorder(caller, attempt, clock)
        if role == "search":  # no other run is ever replayed
            recorder.store_vectors = partial(store_vectors, self._archive.layout)
        return recorder

    def _new_clock(self, attempt: Attempt | None) -> Clock:
        """A task's own time limit is a part of the task, so it is never renewed. A conversation's is only a default."""
        if attempt and attempt.timeout and not self._task.is_conversation:
            return Clock(attempt.timeout, attempt.timeout_setting or TIMEOUT)
        return episode_clock(self._limits, attempt.timeout if attempt else None)

    def _new_recorder(self, caller: Caller, attempt: Attempt | None, clock: Clock | None) -> Recorder:
        runtime = self._runtime
        bodies = BodyStore.of(self._archive.layout, caller.role)
        recorder = Recorder(
            self._limits, runtime.models, caller, attempt, services=runtime.services, bodies=bodies, clock=clock
        )
        recorder.train_files = self._harness.train_files
        if caller.role not in SEALED:
            recorder.store_file = partial(store_file, self._archive.layout, self._archive.study.id)
        return recorder

    def _cache_scope(self, role: Role, step: str, episode: str | None, trial: int | None) -> Json:
        """Return the scope within which replies are shared. It is part of every stored cache key.

        With `cache = false` a reply is reused only by the very run that paid for it, when that run is resumed.
        """
        owner = None if self._runtime.config.search.cache else [self._harness_id, role, episode]
        shared_role = role
        if role == "smoke":  # A smoke run shares its replies with the same step of an evaluation.
            is_preparing = episode is None or episode in self._train_ids
            shared_role = "train" if self._smoke and is_preparing else "search"
        return [owner, shared_role, step, trial]

    def stop_using_cache(self, item: Item | None, trial: int) -> None:
        """Make the next tries at a run ask the model again. With no `item`, this applies to building the harness."""
        self._uncached_runs.add(_run_key(item, trial))

    def stopped_using_cache(self, item: Item | None, trial: int) -> bool:
        """Return whether `stop_using_cache` has been called for the run."""
        return _run_key(item, trial) in self._uncached_runs

    def note_unscored(self, item: Item, trial: int) -> None:
        """Note that a try at a run ended without a score, so that the next try buffers its streams."""
        self._unscored_runs.add(_run_key(item, trial))

    # The budget's count of episodes. Train episodes and a proposer's smoke runs are played again after a kill, so a
    # marker is stored for each one that has been charged.

    def charge_episode(self, item: Item, role: Role) -> None:
        """Count an episode against the budget, unless it has been counted before. Raises BudgetExhaustedError."""
        if self._was_charged(item, role):
            return
        self._runtime.budget.start_episode(role)
        if role in TICK_COUNTED_ROLES:
            self._archive.replies(role).put(self._charge_marker(item, role), "yes")

    def require_budget_for(self, items: Sequence[Item], role: Role) -> None:
        """Raise BudgetExhaustedError unless the budget has room for all of these episodes."""
        uncharged = sum(not self._was_charged(item, role) for item in items)
        self._runtime.budget.require(Amounts(episodes=uncharged), role)

    def _was_charged(self, item: Item, role: Role) -> bool:
        if role not in TICK_COUNTED_ROLES or self._ignore_cache:
            return False
        return bool(self._archive.replies(role).get(self._charge_marker(item, role)))

    def _charge_marker(self, item: Item, role: Role) -> str:
        return digest("begun", self._harness_id, self._smoke.id if self._smoke else role, item.id)


def _is_played_again(failure: HarnessError, *, is_last_try: bool) -> bool:
    """Say whether a failure may not be the harness's own, so that the runner repeats the run."""
    return isinstance(failure, DoubtfulTimeoutError) or (isinstance(failure, JobDiedError) and not is_last_try)


async def _close(attempt: Attempt, task_models: TaskModels | None, outcome: RunOutcome) -> None:
    if task_models:
        outcome.task_cost = task_models.cost
    await attempt.close()


@dataclass(frozen=True)
class MeteredGraderModel:
    """The `GraderModel` for one episode.

    Its calls draw on what `role` may spend, and are on record under the role `judge`. `replies` is that role's cache.
    """

    gateway: Gateway
    replies: ReplyCache
    role: Role
    episode_id: str
    cached_only: bool = False

    async def complete(self, request: Request, *, is_usable: Callable[[Reply], bool]) -> Reply:
        # A caller numbers its repeats of a request. Each call has a new caller, so that a retry has the same cache key.
        caller = Caller(self.role, self.replies, scope="judge", episode=self.episode_id, cached_only=self.cached_only)
        call = await self.gateway.call(request, caller)
        if not is_usable(call.reply):
            self.replies.put(call.key, "")  # An empty entry counts as no entry.
        return call.reply
