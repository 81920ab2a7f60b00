"""The `smoke` tool: a trial run of a harness. It is paid for and recorded, but makes no candidate."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal

from pydantic import Field

from metaharness.core.errors import BudgetExhaustedError, HarnessError, UnavailableError
from metaharness.core.files.trees import Tree, fingerprint, own_files
from metaharness.core.records import Candidate, Record, SmokeEpisodes, digest
from metaharness.evaluation.concurrency import task_group
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.episode import SmokeRun
from metaharness.evaluation.outcome import RunOutcome
from metaharness.evaluation.runner import HarnessRunner
from metaharness.evaluation.training import SMOKE_EPISODES
from metaharness.proposers.base import Proposal, ProposerResources, Workspace
from metaharness.proposers.parents import resolve_parents
from metaharness.proposers.tools.smoke_report import SmokeReport, SmokeResult, write_report
from metaharness.proposers.transcript import TranscriptFile
from metaharness.tasks.quotations import Quotations, has_distinctive_input
from metaharness.tasks.splits import Item

_DEFAULT_EPISODES = 3
_MAX_PAID_SEARCH_EPISODES = 8
_QUICK_TRAIN_EPISODES = 3  # What a harness learns from before a paid run on search episodes.


class Smoke(Record):
    """Run proposals/<name>, or a candidate by its id, without using up a candidate. It shows the mean, the change from
    the parent and the worst episodes, and saves any traces that you may see. Every episode counts against the budget.
    By default it runs 3 search episodes, and at most 8. That finds crashes and broken prompts, but cannot rank ideas.
    With split "train" it runs up to half of the train episodes, which are then left out of the harness's examples.
    The same count gives the same episodes, so run the parent first to compare with it.
    With `cached` it pays for no call and runs any number of search episodes, to test a change in how replies are
    parsed or combined. An episode with a request that was never made before has no score.
    In those two cases, a harness with `learn` first runs all of its train examples."""

    name: str
    split: Literal["search", "train"] = "search"
    count: int = Field(default=_DEFAULT_EPISODES, ge=1, description="how many episodes")
    episodes: list[str] = Field(default=[], description="episode ids, in place of count")
    cached: bool = Field(default=False, description="use only cached replies")


class _FirstTime(Record):
    """What a smoke run came to when it was first made. `episodes` are those that it ran."""

    text: str
    episodes: list[str]
    counts: SmokeEpisodes


class SmokeTester:
    """Makes one iteration's smoke runs, one at a time. `counts` has the episodes that they have run."""

    def __init__(self, resources: ProposerResources, workspace: Workspace, transcript: TranscriptFile) -> None:
        self.counts = SmokeEpisodes()
        self._resources = resources
        self._scope = workspace.scope
        self._transcript = transcript
        self._runs_made = 0
        self._one_at_a_time = asyncio.Lock()
        self._train_scores: dict[str, dict[str, float]] = {}  # by `_train_key`, and then by episode

    async def run(self, proposal: Proposal, request: Smoke, *, saves_files: bool = True) -> SmokeReport:
        """Try a proposal. With `saves_files`, the report names the files that the caller must put in the workspace.

        Raises HarnessError for a request that cannot be met, as when not one episode can be paid for.
        """
        if proposal.problem:
            return SmokeReport(f"The proposal is invalid: {proposal.problem}")
        if request.cached and not self._resources.runtime.config.search.cache:
            raise HarnessError("this project does not share replies between harnesses, so none is cached")
        async with self._one_at_a_time:
            self._runs_made += 1
            folder = f"smoke/{self._runs_made}-{proposal.name}" if saves_files else None
            try:
                # A bill of its own keeps the replies that others paid for out of the iteration's cost.
                with self._resources.budget.billing() if request.cached else nullcontext():
                    return await self._run_or_repeat(proposal, request, folder)
            except BudgetExhaustedError as error:
                raise HarnessError(
                    f"the {error.limit} budget has no room for this smoke run. Go on without it."
                ) from None

    async def _run_or_repeat(self, proposal: Proposal, request: Smoke, folder: str | None) -> SmokeReport:
        """A resumed iteration gets the same report again, although more replies are cached and less money is left."""
        resources = self._resources
        run_id = digest("smoke", self._scope, self._runs_made, fingerprint(proposal.tree), request.model_dump())
        cache = resources.archive.replies("proposer")
        stored = cache.get(run_id)
        first_time = _FirstTime.model_validate_json(stored) if stored else None

        parent = resources.archive.candidates[resolve_parents(resources.archive, proposal.parents)[0]]
        items, limit_note = self._choose_episodes(request, parent)
        result = SmokeResult(request.split, asked=len(items), notes=limit_note)
        data = resources.data
        if request.split == "train":
            data = data.holding_back(items)
            await asyncio.to_thread(_clean_corpora, data)
            result.notes += self._notes_on_train(proposal.tree, data, items)
        to_run = [item for item in items if first_time is None or item.id in first_time.episodes]
        runner = HarnessRunner(
            data, resources.runtime, resources.archive, proposal.tree, "smoke", smoke=SmokeRun(run_id, request.cached)
        )
        try:
            async with runner:
                if await self._prepare(runner, proposal.name, request, result):
                    await self._run_episodes(runner, to_run, result)
        finally:
            result.outcomes.sort(key=lambda outcome: items.index(outcome.item) if outcome.item else 0)
            for outcome in result.outcomes:
                self._record(proposal.name, outcome)
            self.counts += first_time.counts if first_time else result.counts

        self._compare_with_parent(proposal, parent, items, result)
        report = write_report(result, folder, resources.runtime.config.proposer.evidence, resources.archive.scale)
        if first_time:
            return SmokeReport(first_time.text, report.files)
        was_run = [outcome.item.id for outcome in result.outcomes if outcome.item and outcome.grade]
        cache.put(run_id, _FirstTime(text=report.text, episodes=was_run, counts=result.counts).model_dump_json())
        return report

    def _choose_episodes(self, request: Smoke, parent: Candidate) -> tuple[list[Item], list[str]]:
        """Return the episodes to run, and a note if those are fewer than were asked for."""
        items = self._resources.data.splits.items[request.split]
        if not items:
            raise HarnessError(f"this task has no {request.split} episodes")
        if request.split == "train":
            items = sorted(items, key=lambda item: item.key)  # The file's own order may be by label.
            limit = max(1, len(items) // 2)
            rule = f"a smoke run takes at most {limit} of the {len(items)} train episodes"
        elif request.cached or len(items) <= _MAX_PAID_SEARCH_EPISODES:
            has_run = self._resources.archive.results(parent, "search")  # A parent that was raced out lacks some.
            items = sorted(items, key=lambda item: (item.id, 0) not in has_run)
            limit = len(items)
            rule = f"there are {limit} search episodes"
        else:
            limit = _MAX_PAID_SEARCH_EPISODES
            rule = f"without `cached`, a smoke run takes at most {limit} search episodes"

        if not request.episodes:
            is_cut = request.count > limit and "count" in request.model_fields_set
            return items[: min(request.count, limit)], [f"The count was lowered: {rule}."] if is_cut else []
        by_id = {item.id: item for item in items}
        # An id may end in -<trial>, as the name of a trace's file does.
        ids = list(dict.fromkeys(given.partition("-")[0] for given in request.episodes))
        for episode_id in ids:
            if episode_id not in by_id:
                raise HarnessError(f"{episode_id!r} is not the id of a {request.split} episode")
        if len(ids) > limit:
            raise HarnessError(rule)
        return [by_id[episode_id] for episode_id in ids], []

    def _notes_on_train(self, tree: Tree, data: TaskData, items: Sequence[Item]) -> list[str]:
        notes = []
        if not self._resources.runtime.config.harness.entry_point:
            examples = len(data.splits.items["train"])
            total = len(self._resources.data.splits.items["train"])
            notes.append(f"The harness was given {examples} of the {total} train examples, and none of these episodes.")
        quotations = Quotations(item.episode for item in items if has_distinctive_input(item.episode))
        quoted = quotations.in_texts(file.data.decode(errors="replace") for file in own_files(tree).values())
        if quoted:
            notes.append(f"Its own files quote {len(quoted)} of these episodes, so expect less on new ones.")
        return notes

    async def _prepare(self, runner: HarnessRunner, name: str, request: Smoke, result: SmokeResult) -> bool:
        """Build the harness and, if it learns, train it. Say whether that worked."""
        learned: set[str] = set()

        def note_step(dataset: str, outcome: RunOutcome) -> None:
            self._record(name, outcome)
            if outcome.item:
                learned.add(outcome.item.id)
                result.learned = len(learned)

        is_quick = request.split == "search" and not request.cached
        try:
            await runner.prepare("smoke", note_step, _QUICK_TRAIN_EPISODES if is_quick else None)
        except (HarnessError, UnavailableError) as error:
            result.load_error = error
            return False
        if learned:
            total = len(self._resources.data.splits.items["train"])
            result.notes.append(f"It first learned from {len(learned)} train episodes. An evaluation has {total}.")
        return True

    async def _run_episodes(self, runner: HarnessRunner, items: Sequence[Item], result: SmokeResult) -> None:
        """Run a few episodes, and the rest only if one of those works."""
        first_count = len(items) if len(items) <= _MAX_PAID_SEARCH_EPISODES else SMOKE_EPISODES
        try:
            await self._run_each(runner, items[:first_count], result.outcomes)
            if any(_has_worked(outcome, self._resources.archive.scale.failure) for outcome in result.outcomes):
                await self._run_each(runner, items[first_count:], result.outcomes)
            elif items[first_count:]:
                result.notes.append(f"It was stopped, because none of the first {first_count} episodes worked.")
        except BudgetExhaustedError as error:
            if not result.outcomes:
                raise
            result.notes.append(f"It was stopped, because the {error.limit} budget has no more room for smoke runs.")

    async def _run_each(self, runner: HarnessRunner, items: Sequence[Item], outcomes: list[RunOutcome]) -> None:
        """When the budget runs out, the episodes under way may still finish before that is raised."""
        queue = deque(items)
        budget_errors: list[BudgetExhaustedError] = []

        async def work() -> None:
            while queue and not budget_errors:
                try:
                    outcomes.append(await runner.run(queue.popleft(), 0))
                except BudgetExhaustedError as error:
                    budget_errors.append(error)

        async with task_group() as group:
            for _ in range(self._resources.runtime.config.search.concurrency):
                group.create_task(work())
        if budget_errors:
            raise budget_errors[0]

    def _compare_with_parent(
        self, proposal: Proposal, parent: Candidate, items: Sequence[Item], result: SmokeResult
    ) -> None:
        """On train episodes, the parent has scores only if this iteration has tried it on the same ones."""
        archive = self._resources.archive
        result.parent = parent.id
        if result.split == "search":
            for (episode_id, trial), stored in archive.results(parent, "search").items():
                if trial == 0 and stored.score is not None:
                    result.parent_scores[episode_id] = stored.score
        else:
            result.parent_scores = self._train_scores.get(_train_key(archive.source(parent), items), {})
            key = _train_key(proposal.tree, items)
            # A later run with `cached`, or one that the budget stops, may score fewer of the episodes.
            self._train_scores[key] = self._train_scores.get(key, {}) | result.scores

    def _record(self, name: str, outcome: RunOutcome) -> None:
        self._transcript.write({"kind": "log", "fields": {"smoke": name, "trace": outcome.events}})


def _train_key(tree: Tree, items: Sequence[Item]) -> str:
    return digest(fingerprint(tree), sorted(item.id for item in items))


def _clean_corpora(data: TaskData) -> list[object]:
    """Work out each dataset's corpus, which is slow the first time."""
    return [dataset.corpus for dataset in data.datasets.values()]


def _has_worked(outcome: RunOutcome, failure_score: float) -> bool:
    """A world that is graded after a failure has worked if it earned something."""
    return outcome.status == "ok" or (outcome.grade is not None and outcome.grade.score != failure_score)
