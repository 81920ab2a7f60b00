"""Compares the scores and costs of two candidates, on the search runs that both have a score for.

The trials of an episode, and the episodes of a group, are not independent. Each group therefore counts as one
observation. An episode that the task puts in no group is a group of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import sqrt
from statistics import fmean, stdev
from typing import Literal

from metaharness.archive.pairs import RunPair, scored_pairs
from metaharness.archive.store import Archive
from metaharness.archive.totals import run_weights
from metaharness.archive.trials import combine_trials, episode_scores
from metaharness.core.records import Candidate, Result, Scale
from metaharness.report.builders.episodes import answer_preview, input_preview
from metaharness.report.types import BehaviourDiff, ChangedEpisode, MeasureChange

_ALPHA = 0.025  # at each end of a 95% interval

_Group = Sequence[RunPair]


def compare_behaviour(archive: Archive, a: Candidate, b: Candidate) -> BehaviourDiff | None:
    """Compare two candidates of the current study. Return None if they have no scored run in common."""
    pairs = scored_pairs(archive.results(a, "search"), archive.results(b, "search"), archive.scale)
    if not pairs:
        return None
    behaviour = compare_pairs(archive, pairs)
    if "raced_out" not in (archive.status(a), archive.status(b)):
        return behaviour
    # A race chooses its episodes, and stops when they look bad. They are no random sample, so no interval holds.
    score = behaviour.score.model_copy(update={"low": None, "high": None})
    return behaviour.model_copy(update={"score": score})


def compare_pairs(archive: Archive, pairs: Sequence[RunPair]) -> BehaviourDiff:
    """Compare paired runs. The sides may come from two studies that have the archive's scale and search episodes."""
    groups = _group_by(pairs, lambda pair: pair.a.group_id)
    group_sizes = {len(group) for group in groups}
    is_priced = all(run.cost.usd is not None for pair in pairs for run in pair)
    scale = archive.scale
    combined_a = combine_trials((pair.a for pair in pairs), scale)
    combined_b = combine_trials((pair.b for pair in pairs), scale)
    combined_groups = _group_by(map(RunPair, combined_a, combined_b), lambda pair: pair.a.group_id)
    return BehaviourDiff(
        runs=len(pairs),
        of=len(archive.study.search_episodes) * archive.study.trials,
        by_group=len(group_sizes) > 1,
        combine=scale.combine,
        direction=scale.combined.direction,
        score=_score_change(combined_groups, scale.combined),
        tokens=_cost_change(groups, lambda run: run.cost.tokens),
        usd=_cost_change(groups, lambda run: run.cost.usd or 0) if is_priced else None,
        seconds=_cost_change(groups, lambda run: run.seconds),
        fixed=_changed_episodes(archive, pairs, "better"),
        broken=_changed_episodes(archive, pairs, "worse"),
    )


def _group_by(pairs: Iterable[RunPair], key: Callable[[RunPair], str]) -> list[list[RunPair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[key(pair)].append(pair)
    return list(groups.values())


def _score(run: Result) -> float:
    assert run.score is not None, "only scored runs are paired"
    return run.score


def _group_means(groups: Sequence[_Group], measure: Callable[[Result], float]) -> tuple[list[float], list[float]]:
    """Return the mean of each group for a, and the same for b."""
    means_a = [fmean(measure(pair.a) for pair in group) for group in groups]
    means_b = [fmean(measure(pair.b) for pair in group) for group in groups]
    return means_a, means_b


def _score_change(groups: Sequence[_Group], scale: Scale) -> MeasureChange:
    """Return the change in score. Its interval comes from the same test that held-out uses."""
    from metaharness.promotion.statistics import compare  # NumPy and SciPy are slow to load

    group_weights = run_weights([[pair.a for pair in group] for group in groups], scale)
    if group_weights:
        pairs = [pair for group in groups for pair in group]
        pair_weights = [weight for group in group_weights for weight in group]
        mean_a = fmean([_score(pair.a) for pair in pairs], pair_weights)
        mean_b = fmean([_score(pair.b) for pair in pairs], pair_weights)
    else:
        means_a, means_b = _group_means(groups, _score)
        mean_a = fmean(means_a)
        mean_b = fmean(means_b)

    low = high = None
    if len(groups) > 1:
        scores = [[(pair.b.score, pair.a.score) for pair in group] for group in groups]
        verdict = compare("", scores, scale, _ALPHA, weights=group_weights)
        low = verdict.low
        high = verdict.high
    return MeasureChange(a=mean_a, b=mean_b, delta=mean_b - mean_a, low=low, high=high)


def _cost_change(groups: Sequence[_Group], cost: Callable[[Result], float]) -> MeasureChange:
    """Return the change in a cost, with a paired t-interval."""
    from scipy.special import stdtrit  # SciPy is slow to load

    means_a, means_b = _group_means(groups, cost)
    changes = [b - a for a, b in zip(means_a, means_b, strict=True)]
    delta = fmean(changes)
    low = high = None
    if len(changes) > 1:
        t_quantile = float(stdtrit(len(changes) - 1, 1 - _ALPHA))
        half_width = t_quantile * stdev(changes) / sqrt(len(changes))
        low = delta - half_width
        high = delta + half_width
    return MeasureChange(a=fmean(means_a), b=fmean(means_b), delta=delta, low=low, high=high)


def _changed_episodes(
    archive: Archive, pairs: Sequence[RunPair], way: Literal["better", "worse"]
) -> list[ChangedEpisode]:
    """Return the episodes whose score over their trials changed that way, the largest change first."""
    scale = archive.scale
    sign = 1 if way == "better" else -1
    scores_a = episode_scores((pair.a for pair in pairs), scale)
    scores_b = episode_scores((pair.b for pair in pairs), scale)
    trials_of = {trials[0].a.episode: trials for trials in _group_by(pairs, lambda pair: pair.a.episode)}

    def run_change(pair: RunPair) -> float:
        return sign * scale.sign * (_score(pair.b) - _score(pair.a))

    def episode_change(episode: str) -> float:
        change = sign * scale.combined.sign * (scores_b[episode] - scores_a[episode])
        return round(change, 12)  # so that a rounding error does not count as a change

    changed = [episode for episode in trials_of if episode_change(episode) > 0]
    changed.sort(key=episode_change, reverse=True)
    return [
        _changed_episode(archive, max(trials_of[episode], key=run_change), scores_a[episode], scores_b[episode])
        for episode in changed
    ]


def _changed_episode(archive: Archive, example: RunPair, score_a: float, score_b: float) -> ChangedEpisode:
    return ChangedEpisode(
        episode=example.a.episode,
        trial=example.a.trial,
        score_a=score_a,
        score_b=score_b,
        input=input_preview(archive, example.a),
        answer_a=answer_preview(example.a),
        answer_b=answer_preview(example.b),
    )
