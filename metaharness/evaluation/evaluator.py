"""Scores candidates. This is what search and promotion call."""

import logging
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import cached_property

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.archive.unread import files_to_watch
from metaharness.core.config.proposer import origin_writes_code
from metaharness.core.errors import BudgetExhaustedError, HarnessError, UnavailableError, UserError
from metaharness.core.events import Activity
from metaharness.core.harness.needs import granted_needs
from metaharness.core.records import Candidate, CandidateState, CandidateStatus, Result, Split, StatusCause, digest
from metaharness.evaluation.audit.access import private_file_names
from metaharness.evaluation.audit.auditor import CandidateAuditor
from metaharness.evaluation.batch import Batch
from metaharness.evaluation.data import Run, TaskData
from metaharness.evaluation.obstacles.misses import misses_of_load
from metaharness.evaluation.runner import HarnessRunner
from metaharness.evaluation.runtime import NEEDS_ISOLATION, Runtime
from metaharness.evaluation.scheduler import RunScheduler
from metaharness.evaluation.study import define_study
from metaharness.evaluation.training import SMOKE_EPISODES
from metaharness.evaluation.waves import EarlyStopping, Waves

logger = logging.getLogger(__name__)


def missing_runs(archive: Archive, data: TaskData, candidate: Candidate, split: Split) -> list[Run]:
    """Return the candidate's runs on a split that have no score yet."""
    results = archive.results(candidate, split)
    scored = {key for key, result in results.items() if result.score is not None}
    return [(item, trial) for item, trial in data.runs(split) if (item.id, trial) not in scored]


@dataclass(frozen=True)
class Evaluator:
    """Runs candidates on `data`, and saves the results under the current study of `archive`.

    A run that already has a score is never repeated, so an evaluation that was interrupted goes on where it stopped.
    The evaluating methods raise BudgetExhaustedError when the budget runs out, and InfrastructureError in an outage.
    """

    data: TaskData
    runtime: Runtime
    archive: Archive

    async def evaluate_on_search(
        self, candidate: Candidate, on_result: Callable[[], None] | None = None
    ) -> CandidateStatus:
        """Check a candidate, run it on the search split if it passes, and record its status.

        `on_result` is called after each result is saved.
        """
        scheduler = self._scheduler(candidate, "search", on_result)
        return await self._evaluate_on_search(candidate, scheduler, None)

    async def race_on_search(
        self, candidate: Candidate, rule: EarlyStopping, batch: Batch, on_result: Callable[[], None] | None = None
    ) -> CandidateStatus:
        """Do as `evaluate_on_search` does, but stop at the first checkpoint at which `rule` says so.

        Call this for all the members of `batch` at once, because they wait for each other. If one raises an error
        that is not about the budget, cancel the others.
        """
        try:
            scheduler = self._scheduler(candidate, "search", on_result, batch)
            return await self._evaluate_on_search(candidate, scheduler, Waves(candidate, rule, batch, scheduler))
        except BudgetExhaustedError as error:
            batch.call_off(error)
            raise

    async def _evaluate_on_search(
        self, candidate: Candidate, scheduler: RunScheduler, waves: Waves | None
    ) -> CandidateStatus:
        self.require_isolation(candidate)
        scheduler.stored_answers.copy_training()
        try:
            async with self.runner(candidate, "search") as runner:
                status = await _SearchEvaluation(self, candidate, runner, scheduler, waves).run()
                self.archive.record(status)
                if waves:
                    waves.leave()  # the others need not wait while its sandboxes are removed
        finally:
            self.auditor.audit(candidate)
            publish_evidence(self.archive, candidate)
        logger.info("Candidate %s is %s (cause: %s)", candidate.id, status.status, status.cause)
        return status

    async def evaluate_split(
        self, candidate: Candidate, split: Split, *, prepare: bool = False, episodes: Container[str] | None = None
    ) -> None:
        """Run a candidate on a split, or on those `episodes` of it, with no checks and no change to its status.

        Set `prepare` in a study in which the candidate has not been built and trained yet. That step raises
        HarnessError if the harness does not load.
        """
        self.require_isolation(candidate)
        runs = [run for run in self.missing_runs(candidate, split) if episodes is None or run[0].id in episodes]
        if not runs:
            return
        scheduler = self._scheduler(candidate, split)
        async with self.runner(candidate, split) as runner:
            if prepare:
                await scheduler.prepare(runner)
            await scheduler.run(runner, runs)

    def missing_runs(self, candidate: Candidate, split: Split) -> list[Run]:
        """Return the candidate's runs on a split that have no score yet."""
        return missing_runs(self.archive, self.data, candidate, split)

    def runner(self, candidate: Candidate, split: Split) -> HarnessRunner:
        """Return a runner for the candidate, which starts from what the candidate has learned in this study."""
        self.require_isolation(candidate)
        return HarnessRunner(
            self.data,
            self.runtime,
            self.archive,
            self.archive.source(candidate),
            split,
            snapshot_files={dataset: self.archive.snapshot(candidate, dataset) for dataset in self.data.datasets},
            ignore_cache=self._was_invalid(candidate),
            changed_files=files_to_watch(self.archive, candidate),
        )

    def require_isolation(self, candidate: Candidate) -> None:
        """Refuse to run code that the user did not write, if there is no sandbox to isolate it."""
        if self.runtime.sandbox.is_fallback and not _is_users_own_code(self.archive, candidate):
            raise UserError(f"{candidate.name} is not a seed, and there is no sandbox to run it in", NEEDS_ISOLATION)

    @cached_property
    def auditor(self) -> CandidateAuditor:
        """The auditor that checks this study's candidates for memorised episodes and attempts to reach out."""
        config = self.runtime.config
        return CandidateAuditor(
            self.archive,
            self.data.splits,
            self.data.labels,
            private_files=private_file_names(self.data.task, config.task),
            network_allowed=config.harness.allow.network,
            has_model=config.model is not None,
        )

    def in_own_study(self) -> "Evaluator":
        """Return an evaluator for the study that this data and runtime define, without putting that study on record."""
        study = define_study(self.data, self.runtime, self.archive)
        return replace(self, archive=self.archive.within(study))

    def in_side_study(self, purpose: str, trials: int | None = None) -> "Evaluator":
        """Return an evaluator whose results are stored apart from those of every study on record.

        The same `purpose` leads to the same results, so that the work can be resumed.
        """
        data = replace(self.data, trials=trials) if trials else self.data
        study = define_study(data, self.runtime, self.archive)
        side_study = study.model_copy(update={"id": f"control-{digest(study.id, purpose)}"})
        return Evaluator(data, self.runtime, self.archive.within(side_study))

    def _was_invalid(self, candidate: Candidate) -> bool:
        """Return whether the candidate was found invalid before.

        Nothing stored is then reused, because the user may have fixed the cause outside the harness, such as a server.
        """
        return self.archive.status(candidate) == "invalid"

    def _scheduler(
        self,
        candidate: Candidate,
        split: Split,
        on_result: Callable[[], None] | None = None,
        batch: Batch | None = None,
    ) -> RunScheduler:
        return RunScheduler(
            self.data,
            self.runtime,
            self.archive,
            candidate,
            split,
            was_invalid=self._was_invalid(candidate),
            on_result=on_result,
            batch=batch,
        )


def _is_users_own_code(archive: Archive, candidate: Candidate) -> bool:
    """Return whether the candidate is a seed, or a seed with nothing but its settings changed."""
    if candidate.origin == "seed" or candidate in archive.seeds:
        return True
    if origin_writes_code(candidate.origin):
        return False
    return all(_is_users_own_code(archive, archive.candidates[parent]) for parent in candidate.parents)


class _SearchEvaluation:
    """One candidate's way through the search split. The cheap checks come first.

    Each check returns the status that ends the evaluation, or None if the candidate passes.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        candidate: Candidate,
        runner: HarnessRunner,
        scheduler: RunScheduler,
        waves: Waves | None,
    ) -> None:
        self._archive = evaluator.archive
        self._runtime = evaluator.runtime
        self._runs = waves.runs if waves else evaluator.data.runs("search")
        self._candidate = candidate
        self._runner = runner
        self._scheduler = scheduler
        self._waves = waves

    async def run(self) -> CandidateStatus:
        self._runtime.emit(Activity(f"{self._candidate.id} {self._candidate.name}: loading"))
        if status := self._check_needs():
            return status
        if status := await self._check_loading():
            return status
        if status := await self._check_smoke_episodes():
            return status
        return await self._run_the_rest()

    def _check_needs(self) -> CandidateStatus | None:
        """Check that the project allows what the harness declares that it needs."""
        try:
            granted_needs(self._archive.source(self._candidate), self._runtime.config)
        except HarnessError as error:
            return self._status("invalid", "not_admitted", str(error))
        return None

    async def _check_loading(self) -> CandidateStatus | None:
        try:
            await self._scheduler.prepare(self._runner)
        except HarnessError as error:
            status = self._status("invalid", "does_not_load", f"does not load: {error}")
            return status.model_copy(update={"misses": misses_of_load(error) if self._scheduler.keeps_misses else []})
        except UnavailableError as error:
            await self._scheduler.outages.check(error)
            return self._status("pending", "unavailable", f"could not be built: {error.problem}")
        return None

    async def _check_smoke_episodes(self) -> CandidateStatus | None:
        """Run the first few episodes, of which at least one must work. Their results count toward the score."""
        smoke_runs = self._runs[:SMOKE_EPISODES]
        to_run = smoke_runs if self._scheduler.was_invalid else self._scheduler.unscored(smoke_runs)
        await self._scheduler.run(self._runner, to_run)

        all_results = self._archive.results(self._candidate, "search")
        results = [all_results[item.id, trial] for item, trial in smoke_runs]
        if any(self._has_worked(result) for result in results):
            return None
        for result in results:
            if result.score is None:
                return self._status("pending", "unavailable", f"could not be run: {result.error}")

        has_answered = any(event["kind"] == "answer" for event in self._archive.trace(results[0]))
        cause: StatusCause = "grader_failed" if has_answered else "failed_smoke"
        how = "got no reward in" if all(result.status == "no_reward" for result in results) else "failed"
        return self._status("invalid", cause, f"{how} all {len(results)} smoke episodes: {results[0].error}")

    def _has_worked(self, result: Result) -> bool:
        """Say whether a run shows that the harness works.

        A world that is graded after a failure does if it earned something, or if a limit stopped an agent at work.
        """
        if result.status == "ok":
            return True
        for event in self._archive.trace(result):
            if event.get("graded"):
                was_at_work = "limit" in event and result.cost.tokens > 0
                return was_at_work or result.score != self._archive.scale.failure
        return False

    async def _run_the_rest(self) -> CandidateStatus:
        remaining = self._scheduler.unscored(self._runs)
        if self._waves:
            if stop := await self._waves.run(self._runner):
                status = self._status("raced_out", None, stop.reason, self._runner.build_seconds)
                deciding_runs = [(item.id, trial) for item, trial in stop.deciding_runs]
                return status.model_copy(update={"deciding_runs": deciding_runs})
            seconds = self._waves.seconds
        else:
            started = time.monotonic()
            await self._scheduler.run(self._runner, remaining)
            seconds = time.monotonic() - started

        seconds_per_run = 0.0
        if len(remaining) * 2 >= len(self._runs):  # a few runs would not show the pace at full concurrency
            seconds_per_run = seconds / len(remaining)
        previous = self._archive.status_record(self._candidate)
        remark = previous.reason if previous and previous.status == "evaluated" else ""
        return self._status("evaluated", None, remark, self._runner.build_seconds, seconds_per_run)

    def _status(
        self,
        state: CandidateState,
        cause: StatusCause | None,
        reason: str,
        build_seconds: float = 0.0,
        seconds_per_run: float = 0.0,
    ) -> CandidateStatus:
        return CandidateStatus(
            study=self._archive.study.id,
            candidate=self._candidate.id,
            status=state,
            cause=cause,
            reason=reason,
            start=build_seconds,
            pace=seconds_per_run,
        )
