"""Runs many of a candidate's episodes at once, and saves each result as it comes in."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import cached_property

from metaharness.archive.result_writer import ResultWriter, save_result
from metaharness.archive.store import Archive
from metaharness.archive.traces import store_playback
from metaharness.archive.unlisted import unlisted_models
from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.events import Activity
from metaharness.core.records import SEALED, Candidate, Result, Split, UnlistedModel
from metaharness.evaluation.audit.access import attempts_in_trace
from metaharness.evaluation.batch import Batch
from metaharness.evaluation.concurrency import Pacer, task_group
from metaharness.evaluation.data import Run, TaskData
from metaharness.evaluation.obstacles.misses import misses_of
from metaharness.evaluation.outage import OutageDetector
from metaharness.evaluation.outcome import SETUP, RunOutcome
from metaharness.evaluation.regrading import StoredAnswers
from metaharness.evaluation.runner import HarnessRunner
from metaharness.evaluation.runtime import Runtime
from metaharness.evaluation.unlisted import unlisted_in

logger = logging.getLogger(__name__)


class RunScheduler:
    """Schedules the runs of one candidate on one split, and reports their progress.

    If the candidate `was_invalid` before, its harness is run even where a stored answer could be graded instead.
    `on_result` is called after each result is saved. In a `batch`, the runs share its slots and its progress line.
    """

    def __init__(
        self,
        data: TaskData,
        runtime: Runtime,
        archive: Archive,
        candidate: Candidate,
        split: Split,
        *,
        was_invalid: bool,
        on_result: Callable[[], None] | None = None,
        batch: Batch | None = None,
    ) -> None:
        self.was_invalid = was_invalid
        self.keeps_misses = not candidate.parents or candidate in archive.seeds  # it is the user's own harness
        self.stored_answers = StoredAnswers(archive, data, candidate, split)
        self.outages = OutageDetector(runtime, split)
        self._task_name = data.task.name
        self._run_count = len(data.runs(split))
        self._runtime = runtime
        self._archive = archive
        self._candidate = candidate
        self._split = split
        self._on_result = on_result
        self._batch = batch
        self._slots = batch.slots if batch else nullcontext()
        self._pacer = Pacer(runtime.config.search.concurrency)

        results = archive.results(candidate, split)
        self._scores = {key: result.score for key, result in results.items() if result.score is not None}
        self._score_sum = sum(self._scores.values())
        self._tried_in_vain: set[tuple[str, int]] = set()

    def unscored(self, runs: Sequence[Run]) -> list[Run]:
        """Return those of `runs` that have no score."""
        return [(item, trial) for item, trial in runs if (item.id, trial) not in self._scores]

    def pending(self, runs: Sequence[Run]) -> list[Run]:
        """Return those of `runs` that have no score, and that this scheduler has not already found unavailable."""
        return [(item, trial) for item, trial in self.unscored(runs) if (item.id, trial) not in self._tried_in_vain]

    async def prepare(self, runner: HarnessRunner) -> None:
        """Build the harness and, if it learns, train it. The traces of both are saved under the train split."""

        def save(dataset: str, outcome: RunOutcome) -> None:
            result = self._to_result(outcome, "train", dataset)
            if outcome.playback:
                result = store_playback(self._archive.layout, result, outcome.playback)
            save_result(self._archive, result, outcome.events)
            self._announce_unlisted(result)

        async with self._slots:
            await runner.prepare("train", save)

    async def run(self, runner: HarnessRunner, runs: Sequence[Run]) -> None:
        """Run each of `runs`, and save its result.

        A run that is unavailable gets two more tries, after the others. The last try is made only once a probe has
        shown that there is no outage.
        """
        logger.debug("Starting %d %s runs of %s", len(runs), self._split, self._candidate.id)
        self._report_progress()
        unavailable = await self._run_each_once(runner, runs)
        if unavailable:
            logger.info("Retrying %d unavailable runs of %s", len(unavailable), self._candidate.id)
            unavailable = await self._run_each_once(runner, unavailable)
        if unavailable:
            await self.outages.check()
            await self._run_each_once(runner, unavailable)

    async def _run_each_once(self, runner: HarnessRunner, runs: Sequence[Run]) -> list[Run]:
        """Work through `runs` with as many workers as `concurrency` allows. Return the runs that were unavailable."""
        queue = deque(runs)
        unavailable: list[Run] = []
        budget_errors: list[BudgetExhaustedError] = []

        async def work(writer: ResultWriter) -> None:
            being_saved: deque[Awaitable[None]] = deque()
            while queue and not budget_errors:
                run = queue.popleft()
                try:
                    outcome, result = await self._run_one(runner, run)
                    being_saved.append(writer.put(result, outcome.events))
                    if outcome.status == "unavailable":
                        unavailable.append(run)
                    await self.outages.observe(outcome)
                    if len(being_saved) > 1:  # a worker may get one result ahead of the disk, but no further
                        await being_saved.popleft()
                except BudgetExhaustedError as error:
                    budget_errors.append(error)  # raised later: the runs under way may still be affordable

        worker_count = min(len(runs), self._runtime.config.search.concurrency)
        async with ResultWriter(self._archive, self._on_saved) as writer, task_group() as group:
            for _ in range(worker_count):
                group.create_task(work(writer))
        if budget_errors:
            raise budget_errors[0]
        return unavailable

    async def _run_one(self, runner: HarnessRunner, run: Run) -> tuple[RunOutcome, Result]:
        item, trial = run
        async with self._slots, self._pacer.turn():
            stored = None if self.was_invalid else self.stored_answers.find(item, trial)
            if stored:
                outcome = await runner.regrade(item, stored)
            else:
                outcome = await runner.run(item, trial)
        result = self._to_result(outcome, self._split)
        if outcome.playback:
            result = await asyncio.to_thread(store_playback, self._archive.layout, result, outcome.playback)
        return outcome, result

    def _to_result(self, outcome: RunOutcome, split: Split, dataset: str = "") -> Result:
        """Return the record of an outcome. `dataset` names the dataset that the harness was being prepared for."""
        item = outcome.item
        if item:
            episode = item.id
            group = item.unit
            dataset = dataset or item.dataset
        else:
            episode = f"{SETUP}_{dataset}" if dataset else SETUP
            group = SETUP

        is_command = bool(self._runtime.config.harness.command)
        grade = outcome.grade
        findings = list(grade.findings) if grade else []
        episode_input = item.episode.input if item else None
        findings += attempts_in_trace(outcome.trace, episode_input, network=self._runtime.config.harness.allow.network)
        return Result(
            study=self._archive.study.id,
            candidate=self._candidate.id,
            tree=self._candidate.tree,
            dataset=dataset or self._task_name,
            split=split,
            episode=episode,
            group_id=group,
            trial=outcome.trial,
            status=outcome.status,
            score=grade.score if grade else None,
            answer=outcome.answer,
            error=outcome.error,
            metrics=grade.metrics if grade else {},
            cost=outcome.cost,
            task_cost=outcome.task_cost,
            seconds=outcome.seconds,
            findings=findings,
            unlisted=unlisted_in(outcome.trace),
            troubles=outcome.troubles(self._archive.scale, self._runtime.config.harness_models),
            unread=None if split in SEALED else outcome.unread,
            misses=misses_of(outcome, is_command=is_command) if split == "search" and self.keeps_misses else [],
        )

    def _on_saved(self, result: Result) -> None:
        key = (result.episode, result.trial)
        self._score_sum -= self._scores.pop(key, 0)
        if result.score is None:
            self._tried_in_vain.add(key)
        else:
            self._scores[key] = result.score
            self._score_sum += result.score
        self._announce_unlisted(result)
        self._report_progress()
        if self._on_result:
            self._on_result()

    def _announce_unlisted(self, result: Result) -> None:
        runtime = self._runtime
        for unlisted in result.unlisted:
            if result.split in SEALED and unlisted not in self._unlisted_on_search:
                runtime.unlisted.announce_sealed(runtime.emit)
            else:
                runtime.unlisted.announce(unlisted, runtime.config, runtime.emit)

    @cached_property
    def _unlisted_on_search(self) -> list[UnlistedModel]:
        """The names that a sealed run may be reported with, because they are known without it."""
        return unlisted_models(self._archive, self._candidate, ("train", "search"))

    def _report_progress(self) -> None:
        label = f"{self._candidate.id} {self._candidate.name}"
        mean = None
        if self._split in SEALED:  # a running mean would give away each sealed episode's score
            split_name = "held-out" if self._split == "heldout" else self._split
            label = f"{split_name} {label}"
        elif self._scores and not self._archive.scale.pass_rate:  # a mean would pass for the pass rate
            mean = self._score_sum / len(self._scores)
        activity = Activity(label, len(self._scores), self._run_count, mean)
        if self._batch:
            self._batch.show_progress(self._candidate, activity)
        else:
            self._runtime.emit(activity)
