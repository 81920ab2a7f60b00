"""Runs a candidate's missing episodes and archives each as it ends."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.playbacks import with_playback
from metaharness.archive.result_writer import keeping
from metaharness.core.errors import BudgetExhaustedError, HarnessError, UnavailableError, UserError
from metaharness.core.events import Activity
from metaharness.core.needs import granted
from metaharness.core.records import SEALED, Candidate, CandidateState, CandidateStatus, Result, Split, StatusCause
from metaharness.evaluation.audit.reaching import in_trace
from metaharness.evaluation.bench import Bench, Run
from metaharness.evaluation.concurrency import Pacer, task_group
from metaharness.evaluation.outage import OutageWatch
from metaharness.evaluation.outcome import Outcome
from metaharness.evaluation.regrading import StoredAnswers
from metaharness.evaluation.runner import SMOKE_EPISODES
from metaharness.evaluation.runners import Runners

NEEDS_ISOLATION = (
    'Install Docker or bubblewrap. To run such code with no isolation, set kind = "process" under [sandbox].'
)


def missing(bench: Bench, candidate: Candidate, split: Split) -> list[Run]:
    """The runs that have no score yet."""
    found = bench.archive.results(candidate, split)
    scored = {key for key, result in found.items() if result.score is not None}
    return [(item, trial) for item, trial in bench.runs(split) if (item.id, trial) not in scored]


def _is_users_own(bench: Bench, candidate: Candidate) -> bool:
    parents = (bench.archive.candidates[parent] for parent in candidate.parents)
    tuned = candidate.origin == "tuner" and all(_is_users_own(bench, parent) for parent in parents)
    return tuned or candidate.origin == "seed" or candidate in bench.archive.seeds


class Racing(Protocol):
    checkpoints: list[int]

    def verdict(self, count: int) -> str:
        """Why the candidate stops after its first `count` runs, if it does."""


class Evaluation:
    def __init__(
        self, bench: Bench, candidate: Candidate, split: Split, progressed: Callable[[], None] = lambda: None
    ) -> None:
        if bench.unconfined and not _is_users_own(bench, candidate):
            raise UserError(f"{candidate.name} is not a seed, and there is no sandbox to run it in", NEEDS_ISOLATION)
        self._bench = bench
        self._candidate = candidate
        self._split = split
        self._progressed = progressed
        found = bench.archive.results(candidate, split)
        self._scores = {key: result.score for key, result in found.items() if result.score is not None}
        self._sum = sum(self._scores.values())
        self._missed: set[tuple[str, int]] = set()
        self._total = len(bench.runs(split))
        self._pacer = Pacer(bench.config.search.concurrency)
        self._outages = OutageWatch(bench, split)
        self._is_second_try = bench.archive.status(candidate) == "invalid"  # the user may have mended a seed's server
        self._stored = StoredAnswers(bench, candidate, split)

    def runner(self) -> Runners:
        archive = self._bench.archive
        snapshots = {dataset: archive.snapshot(self._candidate, dataset) for dataset in self._bench.parts}
        return Runners(self._bench, archive.source(self._candidate), self._split, snapshots, anew=self._is_second_try)

    async def on_search(self, race: Racing | None = None) -> CandidateStatus:
        """Check the candidate cheaply and, if it passes, run the rest. The smoke episodes' results count."""
        self._stored.copy_setup()
        try:
            async with self.runner() as runner:
                return await self._check_and_run(runner, race)
        finally:
            self._bench.auditor.audit(self._candidate)
            publish_evidence(self._bench.archive, self._candidate)

    async def _check_and_run(self, runner: Runners, race: Racing | None) -> CandidateStatus:
        bench, candidate = self._bench, self._candidate
        before = bench.archive.standing(candidate)
        bench.emit(Activity(f"{candidate.id} {candidate.name}: loading"))
        try:
            granted(bench.archive.source(candidate), bench.config)
        except HarnessError as error:
            return self._stand("invalid", "not_admitted", str(error))
        try:
            await self._prepare(runner)
        except HarnessError as error:
            return self._stand("invalid", "does_not_load", f"does not load: {error}")
        except UnavailableError as error:
            await self._outages.check(error)
            return self._stand("pending", "unavailable", f"could not be built: {error.problem}")

        smoke = bench.runs("search")[:SMOKE_EPISODES]
        await self._run_all(runner, smoke if self._is_second_try else self._unscored(smoke))
        results = bench.archive.results(candidate, "search")
        tried = [results[item.id, trial] for item, trial in smoke]
        if all(result.status != "ok" for result in tried):
            if missed := next((result for result in tried if result.score is None), None):
                return self._stand("pending", "unavailable", f"could not be run: {missed.error}")
            has_answered = any(event["kind"] == "answer" for event in bench.archive.trace(tried[0]))
            cause: StatusCause = "grader_failed" if has_answered else "failed_smoke"
            return self._stand("invalid", cause, f"failed all {len(tried)} smoke episodes: {tried[0].error}")

        rest, started = missing(bench, candidate, "search"), time.monotonic()
        for count in race.checkpoints if race else ():
            await self._run_all(runner, self._unscored(bench.runs("search")[:count], untried=True))
            if race and (reason := race.verdict(count)):
                return self._stand("raced_out", None, reason, runner.build_seconds)
        await self._run_all(runner, self._unscored(rest))
        pace = (time.monotonic() - started) / len(rest) if len(rest) * 2 >= self._total else 0.0
        remark = before.reason if before and before.status == "evaluated" else ""
        return self._stand("evaluated", None, remark, runner.build_seconds, pace)

    def _unscored(self, runs: Sequence[Run], *, untried: bool = False) -> list[Run]:
        keyed = (((item.id, trial), (item, trial)) for item, trial in runs)
        return [run for key, run in keyed if key not in self._scores and not (untried and key in self._missed)]

    async def _prepare(self, runner: Runners) -> None:
        def keep(dataset: str, lesson: Outcome) -> None:
            result, archive = self._result(lesson, "train", dataset), self._bench.archive
            if lesson.playback:
                result = with_playback(archive.layout, result, lesson.playback)
            archive.add_result(result, lesson.events)

        await runner.prepare("train", keep)

    def _stand(
        self, status: CandidateState, cause: StatusCause | None, reason: str, start: float = 0.0, pace: float = 0.0
    ) -> CandidateStatus:
        archive = self._bench.archive
        standing = CandidateStatus(
            study=archive.study.id,
            candidate=self._candidate.id,
            status=status,
            cause=cause,
            reason=reason,
            start=start,
            pace=pace,
        )
        archive.record(standing)
        return standing

    async def on_sealed(self, *, anew: bool = False) -> None:
        """`anew` is for a study in which the candidate has not been built and taught yet."""
        if runs := missing(self._bench, self._candidate, self._split):
            async with self.runner() as runner:
                if anew:
                    await self._prepare(runner)
                await self._run_all(runner, runs)

    async def _run_all(self, runner: Runners, runs: Sequence[Run]) -> None:
        """What is unavailable gets two more tries, after the others: the last, once the way is known to be clear."""
        self._report()
        unavailable = await self._run_once(runner, await self._run_once(runner, runs))
        if unavailable:
            await self._outages.check()
            await self._run_once(runner, unavailable)

    async def _run_once(self, runner: Runners, runs: Sequence[Run]) -> list[Run]:
        queue, unavailable = deque(runs), list[Run]()
        exhausted: list[BudgetExhaustedError] = []

        async def work() -> None:
            saving: deque[Awaitable[None]] = deque()
            while queue and not exhausted:
                run = queue.popleft()
                try:
                    async with self._pacer.turn():
                        outcome = await runner.run(*run, None if self._is_second_try else self._stored.find(*run))
                    result, layout = self._result(outcome, self._split), self._bench.archive.layout
                    if outcome.playback:
                        result = await asyncio.to_thread(with_playback, layout, result, outcome.playback)
                    saving.append(put(result, outcome.events))
                    if outcome.status == "unavailable":
                        unavailable.append(run)
                    await self._outages.observe(outcome)
                    if len(saving) > 1:  # the next episode does not wait for the disk, and the one after does
                        await saving.popleft()
                except BudgetExhaustedError as error:  # episodes under way may still be affordable
                    exhausted.append(error)

        async with keeping(self._bench.archive, self._kept) as put, task_group() as group:
            for _ in range(min(len(runs), self._bench.config.search.concurrency)):
                group.create_task(work())
        if exhausted:
            raise exhausted[0]
        return unavailable

    def _result(self, outcome: Outcome, split: Split, dataset: str = "") -> Result:
        bench, item, grade = self._bench, outcome.item, outcome.grade
        attempts = in_trace(outcome.trace, item and item.episode.input, network=bench.config.harness.allow.network)
        return Result(
            study=bench.archive.study.id,
            candidate=self._candidate.id,
            tree=self._candidate.tree,
            dataset=dataset or (item and item.dataset) or bench.task.name,
            split=split,
            episode=item.id if item else f"setup_{dataset}" if dataset else "setup",
            group_id=item.unit if item else "setup",
            trial=outcome.trial,
            status=outcome.status,
            score=grade.score if grade else None,
            answer=outcome.answer,
            error=outcome.error,
            metrics=grade.metrics if grade else {},
            cost=outcome.cost,
            seconds=outcome.seconds,
            findings=[*(grade.findings if grade else []), *attempts],
        )

    def _kept(self, result: Result) -> None:
        self._sum += (result.score or 0) - self._scores.pop(key := (result.episode, result.trial), 0)
        if result.score is None:
            self._missed.add(key)
        else:
            self._scores[key] = result.score
        self._report()
        self._progressed()

    def _report(self) -> None:
        label, sealed = f"{self._candidate.id} {self._candidate.name}", self._split in SEALED
        # A running mean of held-out would give away each episode's score.
        mean = self._sum / len(self._scores) if self._scores and not sealed else None
        self._bench.emit(
            Activity(
                f"{self._split.replace('heldout', 'held-out')} {label}" if sealed else label,
                len(self._scores),
                self._total,
                mean,
            )
        )
