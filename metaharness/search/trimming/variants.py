"""Runs variants of a winner on search episodes, through the same scheduler, gateway and budget as any candidate.

The results go to a side study, which no table, frontier or proposer shows. A stored result is never run again.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from statistics import fmean
from typing import Self

from metaharness.archive.storage.results import Results
from metaharness.archive.trials import combine_trials, mean_metrics
from metaharness.core.errors import HarnessError, InfrastructureError, UnavailableError
from metaharness.core.records import TRIM, Candidate, Result
from metaharness.evaluation.evaluator import Evaluator
from metaharness.evaluation.runner import HarnessRunner
from metaharness.evaluation.scheduler import RunScheduler
from metaharness.search.trimming.changes import Changes
from metaharness.search.trimming.selection import SCORE, Chosen, Measured, Measurements

_TRY_AGAIN = "No change was judged by it. Run the same command again, and it goes on from here."


class VariantRunner:
    """Measures the variants of `winner`. Use it with `async with`, which ends the latest variant's sandboxes."""

    def __init__(self, evaluator: Evaluator, winner: Candidate, changes: Changes, objectives: Sequence[str]) -> None:
        self._archive = evaluator.archive
        self._side = evaluator.in_side_study("trim")
        self._winner = winner
        self._changes = changes
        self._objectives = objectives
        self._items = {item.id: item for item in evaluator.data.splits.items["search"]}
        self._weights = _episode_weights(evaluator)
        self._evaluated = {candidate.tree: candidate for candidate in self._archive.in_study("evaluated")}
        self._trees: dict[Chosen, str | None] = {}
        self._load_errors: dict[str, HarnessError | None] = {}  # by tree
        self._open: tuple[str, HarnessRunner] | None = None
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    def tree_of(self, chosen: Chosen) -> str | None:
        """Store a variant's files, and return their git tree. Return None if they cannot form one."""
        if chosen not in self._trees:
            files = self._changes.apply(chosen)
            self._trees[chosen] = None if files is None else self._archive.repository.store(files)
        return self._trees[chosen]

    async def measure(self, chosen: Chosen, episodes: Sequence[str]) -> Measurements | None:
        """Return how a variant does on these episodes, or None if it does not load."""
        results = await self.results(chosen, episodes)
        if results is None:
            return None
        trials = defaultdict(list)
        for result in results:
            trials[result.episode].append(result)
        return {episode: self._measured(trials[episode]) for episode in episodes}

    async def results(self, chosen: Chosen, episodes: Sequence[str]) -> list[Result] | None:
        """Return a variant's result for every trial of these episodes, and run those that are not stored.

        Raises InfrastructureError if a run gets no score, because it might have been the one that tells.
        """
        tree = self.tree_of(chosen)
        if tree is None or self._load_errors.get(tree):
            return None
        variant = self._stand_in(tree, len(chosen))
        wanted = [(episode, trial) for trial in range(self._side.data.trials) for episode in episodes]
        stored = self._scored_results(variant)
        missing = [(self._items[episode], trial) for episode, trial in wanted if (episode, trial) not in stored]
        if missing or not (stored or tree in self._load_errors):
            scheduler = RunScheduler(
                self._side.data, self._side.runtime, self._side.archive, variant, "search", was_invalid=False
            )
            runner = await self._load(variant, scheduler)
            if runner is None:
                return None
            await scheduler.run(runner, missing)
            stored = self._scored_results(variant)
            for item, trial in missing:
                if (item.id, trial) not in stored:
                    error = self._side.archive.results(variant, "search")[item.id, trial].error
                    raise InfrastructureError(f"the episode {item.id} could not be run: {error}", _TRY_AGAIN)
        return [stored[run] for run in wanted]

    async def _load(self, variant: Candidate, scheduler: RunScheduler) -> HarnessRunner | None:
        """Build and train a variant, unless it is the one that ran last. Return None if it does not load."""
        if self._open and self._open[0] == variant.tree:
            return self._open[1]
        self._open = None
        await self._closing.aclose()
        runner = await self._closing.enter_async_context(self._side.runner(variant, "search"))
        try:
            await scheduler.prepare(runner)
        except HarnessError as error:
            if variant.tree in self._load_errors or self._scored_results(variant):
                problem = f"a variant of {self._winner.name} that had loaded did not load again: {error.problem}"
                raise InfrastructureError(problem, _TRY_AGAIN) from None
            self._load_errors[variant.tree] = error
            return None
        except UnavailableError as error:
            problem = f"a variant of {self._winner.name} could not be built: {error.problem}"
            raise InfrastructureError(problem, _TRY_AGAIN) from None
        self._load_errors[variant.tree] = None
        self._open = variant.tree, runner
        return runner

    def _stand_in(self, tree: str, change_count: int) -> Candidate:
        """Return a candidate that the archive never records. It only names a variant's files and results."""
        return Candidate(
            id=f"trim-{tree[:10]}",
            name=f"{change_count} of the {self._changes.count} changes of {self._winner.name}",
            tree=tree,
            commit_sha="",
            origin=TRIM,
            parents=[self._winner.id],
            hypothesis="",
        )

    def _scored_results(self, variant: Candidate) -> Results:
        """Return a variant's own results, and for its other runs those of a candidate that has the same files."""
        same = self._evaluated.get(variant.tree)
        sources = [self._archive.results(same, "search") if same else {}, self._side.archive.results(variant, "search")]
        return {run: result for results in sources for run, result in results.items() if result.score is not None}

    def _measured(self, trials: list[Result]) -> Measured:
        scale = self._archive.scale
        score = fmean(result.score or 0 for result in combine_trials(trials, scale))
        values = {SCORE: scale.combined.sign * score * self._weights[trials[0].episode]}
        costs = {
            "tokens": fmean(result.cost.tokens for result in trials),
            "usd": fmean(result.cost.usd or 0 for result in trials),
            "seconds": fmean(result.seconds for result in trials),
        }
        metrics = mean_metrics(trials)
        for objective in self._objectives:
            direction, _, metric = objective.partition(":")
            if objective in costs:
                values[objective] = -costs[objective]
            elif metric in metrics:
                values[objective] = metrics[metric] if direction == "max" else -metrics[metric]
        return Measured(values, has_failed=all(result.has_failed for result in trials))


def _episode_weights(evaluator: Evaluator) -> Mapping[str, float]:
    """Return each search episode's weight in a candidate's score. The mean weight is 1."""
    items = evaluator.data.splits.items["search"]
    if not evaluator.archive.scale.by_dataset:
        return {item.id: 1 for item in items}
    sizes = Counter(item.dataset for item in items)
    return {item.id: len(items) / (len(sizes) * sizes[item.dataset]) for item in items}
