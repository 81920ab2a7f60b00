"""Estimates what the rest of a search will cost, and reserves the budget that its held-out stage will need."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from statistics import fmean

from metaharness.archive.candidates import count_proposed
from metaharness.archive.lookup import find_candidate
from metaharness.archive.store import Archive
from metaharness.archive.totals import compute_totals
from metaharness.core.config import BudgetConfig, Config, SearchConfig
from metaharness.core.errors import UserError
from metaharness.core.records import Candidate, Cost, Split
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.evaluator import missing_runs
from metaharness.evaluation.training import SMOKE_EPISODES
from metaharness.models.budget import LIMITS, Amounts, Budget
from metaharness.promotion.heldout import incumbent
from metaharness.search.finalists import FinalistChooser, is_ahead

# Sealed episodes may cost more than the search episodes did. Dollars and tokens get a margin by how much their runs
# vary: the smallest factor, plus this many standard errors. Time and transfer datasets get the fixed factor.
_SAFETY_FACTOR = 1.25
_SMALLEST_SAFETY_FACTOR = 1.05
_STANDARD_ERRORS = 2
_RECENT_CANDIDATES = 10  # a proposal may cost as much as any of these did
_EVALUATIONS_PER_TRIM = 8
_MAX_TRIM_SHARE = 0.25  # of a limit
_CLOSING_SECONDS = 1  # to remove a sandbox and reach a verdict
# The reserve is updated only when a candidate's runs have grown by this factor. After every run would be quadratic.
_GROWTH_BETWEEN_UPDATES = 1.05


class CostEstimator:
    """Estimates what running a candidate will cost, from what its search episodes have cost."""

    def __init__(self, archive: Archive, data: TaskData, budget: Budget, parallel_episodes: int) -> None:
        self._archive = archive
        self._data = data
        self._budget = budget
        self._parallel_episodes = parallel_episodes

    def of_one_run(self, candidate: Candidate) -> Amounts:
        """Return the cost of one run and its grading. Its time is wall time, with other runs going on beside it."""
        totals = self._archive.totals(candidate)
        status = self._archive.status_record(candidate)
        measured_seconds = status.pace if status else 0
        # The measured pace is too fast if the replies came from the cache.
        seconds = max(measured_seconds, totals.seconds / self._parallel_episodes)
        harness_cost = Amounts(usd=totals.usd or 0, tokens=totals.tokens, episodes=1, time=seconds)
        return harness_cost + self._budget.mean_judge_cost + self._task_cost(candidate)

    def _task_cost(self, candidate: Candidate) -> Amounts:
        has_task_models = "task's models" in self._archive.study.parts
        return mean_task_cost(self._archive, candidate) if has_task_models else Amounts()

    def of_runs(self, like: Candidate, runs: int, safety_factor: float = 1) -> Amounts:
        """Return the cost of building a candidate like this one, and running it `runs` times."""
        if not runs:
            return Amounts()
        each = self.of_one_run(like) * safety_factor
        status = self._archive.status_record(like)
        build_seconds = status.start if status else 0
        overhead_seconds = build_seconds * safety_factor + _CLOSING_SECONDS
        return Amounts(
            usd=each.usd * runs, tokens=each.tokens * runs, episodes=runs, time=each.time * runs + overhead_seconds
        )

    def of_missing_runs(self, candidate: Candidate, split: Split) -> Amounts:
        """Return the cost of the candidate's runs on a split that have no score yet."""
        return self.of_runs(candidate, len(missing_runs(self._archive, self._data, candidate, split)))

    def of_sealed_runs(self, like: Candidate, runs: int) -> Amounts:
        """Return what to reserve for running a candidate like this one `runs` times on episodes that it has not met."""
        with_fixed_margin = self.of_runs(like, runs, _SAFETY_FACTOR)
        results = self._archive.results(like, "search").values()
        costs = [result.cost + (result.task_cost or Cost()) for result in results if result.score is not None]
        tokens = [cost.tokens for cost in costs]
        if not runs or len(tokens) < SMOKE_EPISODES or self._budget.mean_judge_cost.tokens:
            return with_fixed_margin
        dollars = [cost.usd or 0 for cost in costs]
        expected = self.of_runs(like, runs)
        return replace(
            with_fixed_margin,
            usd=expected.usd * _safety_factor(dollars, runs),
            tokens=expected.tokens * _safety_factor(tokens, runs),
        )

    def of_missing_sealed_runs(self, candidate: Candidate, split: Split) -> Amounts:
        """Return what to reserve for the candidate's runs on a sealed split that have no score yet."""
        return self.of_sealed_runs(candidate, len(missing_runs(self._archive, self._data, candidate, split)))

    def of_training(self, like: Candidate) -> Amounts:
        """Return the cost of a candidate like this one on the train split."""
        results = self._archive.results(like, "train").values()
        seconds = sum(result.seconds for result in results)
        return Amounts.of(self._archive.setup_cost(like)) + Amounts(episodes=len(results), time=seconds)

    def of_transfer(self, like: Candidate) -> Amounts:
        """Return the cost of training a candidate like this one on the transfer datasets, and running it on them."""
        datasets = self._data.splits.transfer.values()
        if not datasets:
            return Amounts()
        transfer_train_size = sum(len(splits.items["train"]) for splits in datasets)
        relative_size = transfer_train_size / max(1, len(self._data.splits.items["train"]))
        running = self.of_runs(like, _count_transfer_runs(self._data), _SAFETY_FACTOR)
        return running + self.of_training(like) * relative_size * _SAFETY_FACTOR

    def affordable_finalists(self, finalists: Sequence[Candidate]) -> tuple[list[Candidate], str | None]:
        """Return the finalists that can be tested beside the incumbent, and the limit that rules out any others."""
        total = self.of_missing_runs(incumbent(self._archive), "heldout")
        affordable = []
        reached_limit = None
        for finalist in finalists:
            cost = self.of_missing_runs(finalist, "heldout")
            if limit := self._budget.short_of(total + cost, "heldout"):
                reached_limit = limit
            else:
                affordable.append(finalist)
                total += cost
        return affordable, reached_limit


class BudgetPlanner:
    """Keeps enough of the budget back that a search can always pay for its held-out stage."""

    def __init__(
        self,
        archive: Archive,
        data: TaskData,
        budget: Budget,
        config: SearchConfig,
        costs: CostEstimator,
        chooser: FinalistChooser,
    ) -> None:
        self._new_forecast = partial(Forecast, archive, data, budget, config, costs, chooser)
        self._budget = budget
        self._trims = 0

    def reserve_for_heldout(self, *newcomers: Candidate) -> "Forecast":
        """Make a forecast from the candidates as they stand, and set the budget's held-out reserve by it.

        `newcomers` are the candidates that are about to be scored, if they are known.
        """
        forecast = self._new_forecast()
        forecast.update_reserve(*newcomers)
        wanted = forecast.candidate_cost * (_EVALUATIONS_PER_TRIM * self._trims)
        most = {limit: _MAX_TRIM_SHARE * (getattr(self._budget.limits, limit) or 0) for limit in LIMITS}
        self._budget.trim_reserve = Amounts(**{limit: min(getattr(wanted, limit), most[limit]) for limit in LIMITS})
        return forecast

    @contextmanager
    def saving_for_trims(self, count: int) -> Iterator[None]:
        """During the block, also keep back what it would cost to trim `count` finalists."""
        self._trims = count
        try:
            yield
        finally:
            self._trims = 0
            self._budget.trim_reserve = Amounts()


class Forecast:
    """The costs ahead, as of one moment between two candidates.

    The next candidate is assumed to cost what the best one so far does, and to become a finalist too.
    `candidate_cost` is the cost of scoring it on the search split.
    """

    def __init__(
        self,
        archive: Archive,
        data: TaskData,
        budget: Budget,
        config: SearchConfig,
        costs: CostEstimator,
        chooser: FinalistChooser,
    ) -> None:
        self._archive = archive
        self._data = data
        self._budget = budget
        self._config = config
        self._costs = costs
        self._best = find_candidate(archive, "best")
        self._runs_at_last_update: list[int] = []
        self.candidate_cost = costs.of_runs(self._best, len(data.runs("search")))

        self._incumbent_cost = costs.of_missing_sealed_runs(incumbent(archive), "heldout")
        self._finalist_costs = [costs.of_missing_sealed_runs(finalist, "heldout") for finalist in chooser.finalists()]
        self._shortlist_costs = []
        if data.runs("selection"):
            holder, *challengers = chooser.shortlist()
            self._incumbent_cost += costs.of_missing_sealed_runs(holder, "selection")
            self._shortlist_costs = [costs.of_missing_sealed_runs(other, "selection") for other in challengers]

    def update_reserve(self, *newcomers: Candidate) -> None:
        """Set the budget's held-out reserve, so that the newcomers, or else the next candidate, can be tested."""
        runs_done = [self._count_search_runs(newcomer) for newcomer in newcomers]
        were_measured = min(self._runs_at_last_update, default=0) >= SMOKE_EPISODES
        if were_measured and 0 < sum(runs_done) < sum(self._runs_at_last_update) * _GROWTH_BETWEEN_UPDATES:
            return
        self._runs_at_last_update = runs_done
        self._budget.heldout_reserve = self._reserve_for(
            [self._tested_like(each) for each in newcomers] or [self._best]
        )

    def _tested_like(self, newcomer: Candidate) -> Candidate:
        """Return the candidate whose costs stand for those of testing the newcomer.

        Once it has a few runs, their costs replace the assumed ones, unless it is behind the best candidate. An
        expensive candidate that will not be tested must not be left unscored for want of money to test it.
        """
        if self._count_search_runs(newcomer) >= SMOKE_EPISODES and not self._is_behind_best(newcomer):
            return newcomer
        return self._best

    def _reserve_for(self, likes: Sequence[Candidate]) -> Amounts:
        """Return the held-out reserve, if one new candidate like each of `likes` may become a finalist."""
        costs = self._costs
        on_heldout = [costs.of_sealed_runs(like, len(self._data.runs("heldout"))) for like in likes]
        on_selection = [costs.of_sealed_runs(like, len(self._data.runs("selection"))) for like in likes]
        reserve = self._incumbent_cost + self._budget.headroom
        reserve += self._cost_of_finalists(on_heldout)
        reserve += _sum_of_largest([*self._shortlist_costs, *on_selection], self._config.shortlist)
        reserve += Amounts.largest([costs.of_transfer(like) for like in likes])
        return reserve + costs.of_transfer(find_candidate(self._archive, "seed"))

    def has_room_for_batch(self, size: int) -> bool:
        """Return whether `size` candidates can be trained, scored and tested, if they are among the more expensive."""
        further_reserve = self._reserve_for([self._best] * size) - self._budget.heldout_reserve
        each = self.candidate_cost * _SAFETY_FACTOR + self._costs.of_training(self._best)
        need = each * size + self.proposal_margin
        return not self._budget.short_of(need + further_reserve + self._budget.headroom, "search")

    def require_room_to_finish(self, newcomers: Sequence[Candidate]) -> None:
        """Raise BudgetExhaustedError unless all the newcomers can be scored in full, at what their runs have cost."""
        need = sum((self._costs.of_missing_runs(newcomer, "search") for newcomer in newcomers), Amounts())
        self._budget.require(need * _SAFETY_FACTOR + self._budget.headroom, "search")

    def _is_behind_best(self, newcomer: Candidate) -> bool:
        """Return whether the best candidate is ahead on the search runs that the newcomer has had."""
        scale = self._archive.scale
        ours = self._archive.results(newcomer, "search")
        theirs = [result for run, result in self._archive.results(self._best, "search").items() if run in ours]
        return is_ahead(scale, compute_totals(theirs, scale), compute_totals(list(ours.values()), scale))

    def _cost_of_finalists(self, newcomer_costs: Sequence[Amounts]) -> Amounts:
        """Return what to reserve for the finalists, which the newcomers may join.

        A lone newcomer usually takes another's place. So dollars and tokens are not kept for one finalist more, and if
        the budget ends before the reserve can grow, the last finalist is left out.
        """
        finalists = self._finalist_costs
        with_newcomers = _sum_of_largest([*finalists, *newcomer_costs], self._config.finalists)
        if len(newcomer_costs) > 1:
            return with_newcomers
        in_place_of_last = Amounts.largest([sum(finalists, Amounts()), sum(finalists[:-1], newcomer_costs[0])])
        return replace(with_newcomers, usd=in_place_of_last.usd, tokens=in_place_of_last.tokens)

    @cached_property
    def proposal_margin(self) -> Amounts:
        """The further dollars and tokens that it takes to score and test one of the more expensive proposals."""
        costs = self._costs
        best = costs.of_one_run(self._best)
        recent = self._archive.in_study("evaluated", "raced_out")[-_RECENT_CANDIDATES:]
        highest = Amounts.largest([best * _SAFETY_FACTOR, *map(costs.of_one_run, recent)])
        excess = highest - best
        runs = len(self._data.runs("search")) + len(self._data.runs("selection")) + len(self._data.runs("heldout"))
        # One very expensive candidate must not hold back much of the budget.
        return Amounts(usd=min(excess.usd, best.usd), tokens=min(excess.tokens, best.tokens)) * runs

    def affordable_candidates(self) -> tuple[float, str]:
        """Return how many more candidates can be scored beside the reserve, and the limit that decides it."""
        counts = []
        for limit in LIMITS:
            if cost := getattr(self.candidate_cost, limit):
                counts.append((self._budget.left(limit, "search") / cost, limit))
        return min(counts)

    def _count_search_runs(self, candidate: Candidate) -> int:
        return len(self._archive.all_results.get((self._archive.study.id, candidate.tree, "search"), ()))


def mean_task_cost(archive: Archive, candidate: Candidate) -> Amounts:
    """Return what the task's own models cost in one of a candidate's search runs. A longer conversation costs more."""
    results = archive.results(candidate, "search").values()
    costs = [result.task_cost or Cost() for result in results if result.score is not None]
    return Amounts.of(sum(costs, Cost())) * (1 / max(1, len(costs)))


def _safety_factor(costs: Sequence[float], runs: int) -> float:
    """Return by what factor the mean cost of `runs` further runs may exceed the mean of these costs."""
    mean = fmean(costs)
    if not mean:
        return _SMALLEST_SAFETY_FACTOR
    variance = sum((cost - mean) ** 2 for cost in costs) / (len(costs) - 1)
    standard_error = math.sqrt(variance * (1 / len(costs) + 1 / runs))
    return _SMALLEST_SAFETY_FACTOR + _STANDARD_ERRORS * standard_error / mean


def _sum_of_largest(costs: list[Amounts], count: int) -> Amounts:
    """Return the most that any `count` of these costs can come to, for each limit on its own."""
    sums = {}
    for limit in LIMITS:
        ascending = sorted(getattr(cost, limit) for cost in costs)
        sums[limit] = sum(ascending[-count:])
    return Amounts(**sums)


def _count_transfer_runs(data: TaskData) -> int:
    return sum(len(splits.items["heldout"]) for splits in data.splits.transfer.values()) * data.trials


def check_episode_budget(config: Config, data: TaskData, archive: Archive, limits: BudgetConfig) -> None:
    """Refuse a first search whose limit on episodes is too small to compare even one proposal with the seed."""
    if limits.episodes is None or limits.candidates == 0 or count_proposed(archive):
        return
    search_runs = len(data.runs("search"))
    sealed_runs = len(data.runs("heldout")) + len(data.runs("selection")) + _count_transfer_runs(data)
    seed_count = len(config.harness.paths)
    needed = (seed_count + 1) * search_runs + 2 * sealed_runs
    if limits.episodes < needed:
        raise UserError(
            f"a budget of {limits.episodes} episodes cannot compare even one proposal with the seed",
            f"Each harness runs {search_runs} search and {sealed_runs} held-out episodes. "
            f"Allow {needed} episodes, or lower `sizes` under [task].",
        )
