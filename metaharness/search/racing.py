"""Racing stops a candidate early when it cannot plausibly reach the frontier.

All candidates run the episodes in one shared order. A decision looks only at a complete prefix of that order, so it
does not depend on which runs happened to finish first. For a pass rate, that prefix holds only whole episodes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from metaharness.archive.findings import memorisation_of
from metaharness.archive.lookup import find_candidate
from metaharness.archive.store import Archive
from metaharness.archive.totals import compute_totals
from metaharness.archive.trials import combine_trials
from metaharness.core.amounts import show_score
from metaharness.core.config import Config
from metaharness.core.records import Candidate, Result, Rule
from metaharness.core.records.scale import show_named_score
from metaharness.evaluation.data import TaskData
from metaharness.promotion.guards import broken_guards
from metaharness.search.frontier import frontier, promotion_objectives

_STANDARD_ERRORS = 1.8  # evals/racing.py measures what this saves and what it loses
_FIRST_CHECKPOINT = 20  # runs or, for a pass rate, episodes
_SMALLEST_STEP = 10  # likewise
_FEWEST_GROUPS = 10  # independent observations that a comparison needs

_Measure = Callable[[Result], float | None]  # a run's value on an objective; higher is better


class Race:
    """One candidate against the frontier. Nothing sealed has a say, because a proposer reads how the race ends."""

    def __init__(self, archive: Archive, data: TaskData, config: Config, candidate: Candidate) -> None:
        self.runs = runs = data.runs("search")
        self._archive = archive
        self._candidate = candidate
        self._order = [(item.id, trial) for item, trial in runs]
        self._objectives = promotion_objectives(config)
        self._weights = {name: 1 / len(splits.items["search"]) for name, splits in data.splits.parts.items()}
        self._rivals = frontier(archive, self._objectives, _promotable(archive, config.promotion.rule))

        # An observation is one run or, for a pass rate, all the trials of one episode.
        runs_per_observation = data.trials if data.scale.pass_rate else 1
        items = data.splits.items["search"] if data.scale.pass_rate else [item for item, _ in runs]
        groups = [(item.dataset, item.unit) for item in items] if len(self._weights) > 1 else []
        counts = checkpoints(len(items), groups) if self._rivals else []
        self.checkpoints = [count * runs_per_observation for count in counts]

    def reason_to_stop(self, runs_done: int) -> str | None:
        """Return why the candidate should stop after its first `runs_done` runs, or None if it should go on."""
        scale = self._archive.scale
        ours = self._first_results(self._candidate, runs_done)
        ours_combined = combine_trials(ours, scale)
        for rival in self._rivals:
            theirs = self._first_results(rival, runs_done)
            if any(result.score is None for result in (*ours, *theirs)):
                continue  # An episode that has failed already would count, and one that might yet pass would not.
            theirs_combined = combine_trials(theirs, scale)
            if is_beaten(ours_combined, theirs_combined, self._objectives, scale.combined.sign, self._weights):
                our_score = show_named_score(compute_totals(ours, scale).score, scale.combine)
                their_score = show_score(compute_totals(theirs, scale).score)
                return (
                    f"stopped after {runs_done} of {len(self._order)} runs, "
                    f"at {our_score} against {their_score} for {rival.id} ({rival.name})"
                )
        return None

    def _first_results(self, candidate: Candidate, count: int) -> list[Result]:
        results = self._archive.results(candidate, "search")
        return [results[run] for run in self._order[:count]]


def _promotable(archive: Archive, rule: Rule) -> list[Candidate]:
    """Return the evaluated candidates that could be promoted. Only those may put another out of the race."""
    seed_totals = archive.totals(find_candidate(archive, "seed"))
    promotable = []
    for candidate in archive.in_study("evaluated"):
        if memorisation_of(archive, candidate, sealed=False):
            continue
        if rule.guards and broken_guards(rule, archive.totals(candidate), seed_totals):
            continue
        promotable.append(candidate)
    return promotable


def checkpoints(runs: int, groups: Sequence[tuple[str, str]] = ()) -> list[int]:
    """Return the numbers of runs after which a race of `runs` runs is checked.

    With several datasets, `groups` has each run's dataset and group, in order. The first check then waits until it has
    seen enough groups of every dataset.
    """
    first = _FIRST_CHECKPOINT
    seen: dict[str, set[str]] = defaultdict(set)
    for count, (dataset, group) in enumerate(groups, 1):
        if len(seen[dataset]) < _FEWEST_GROUPS and group not in seen[dataset]:
            seen[dataset].add(group)
            first = max(first, count)
    step = max(_SMALLEST_STEP, runs // 10)
    return [count for count in range(step, runs - step // 2, step) if count >= first]


def is_beaten(
    ours: Sequence[Result],
    theirs: Sequence[Result],
    objectives: Sequence[str],
    sign: int,
    weights: Mapping[str, float] | None = None,
) -> bool:
    """Return whether our runs are clearly behind on the main objective, and cannot plausibly lead on any other.

    The main objective is the score or, if that is not an objective, the first one. A score times `sign` is higher when
    it is better, and `weights` are the weights of a score on each dataset.
    """
    if any(result.score is None for result in (*ours, *theirs)):  # an unavailable run is no evidence at all
        return False
    main, *others = sorted(objectives, key=lambda objective: objective != "score")
    if _largest_plausible_lead(ours, theirs, _measure(main, sign, weights)) >= 0:
        return False
    for objective in others:
        lead = _largest_plausible_lead(ours, theirs, _measure(objective, sign, weights))
        # Equal costs so far are evidence of equal costs. Equal metrics may only mean that a rare event is yet to come.
        is_settled_tie = lead == 0 and objective in ("tokens", "usd")
        if lead >= 0 and not is_settled_tie:
            return False
    return True


def _largest_plausible_lead(ours: Sequence[Result], theirs: Sequence[Result], measure: _Measure) -> float:
    """Return the upper confidence bound on our mean lead. The runs of one episode or group are one observation."""
    leads_by_group = defaultdict(list)
    for our_run, their_run in zip(ours, theirs, strict=True):
        our_value = measure(our_run)
        their_value = measure(their_run)
        if our_value is not None and their_value is not None:
            leads_by_group[our_run.group_id].append(our_value - their_value)
    groups = list(leads_by_group.values())
    if len(groups) < _FEWEST_GROUPS:
        return math.inf

    mean = fmean(lead for leads in groups for lead in leads)
    mean_size = fmean(len(leads) for leads in groups)
    squares = sum((sum(leads) - mean * len(leads)) ** 2 for leads in groups) / mean_size**2
    standard_error = math.sqrt(squares / (len(groups) * (len(groups) - 1)))
    return round(mean + _STANDARD_ERRORS * standard_error, 12)  # rounded, so that an exact tie gives exactly 0


def _measure(objective: str, score_sign: int, weights: Mapping[str, float] | None) -> _Measure:
    """Return the function that gives a run's value on an objective."""
    direction, _, metric = objective.partition(":")
    if objective == "score":
        sign = score_sign
    elif direction == "max":
        sign = 1
    else:
        sign = -1

    def value_of(result: Result) -> float | None:
        if metric:
            value = result.metrics.get(metric)
        elif objective in ("tokens", "usd"):
            value = getattr(result.cost, objective)
        else:
            value = getattr(result, objective)
        if value is None:
            return None
        weight = weights[result.dataset] if weights and objective == "score" else 1
        return sign * value * weight

    return value_of
