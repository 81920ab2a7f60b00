"""Compares a candidate with a parent, episode by episode, and checks the candidate's prediction."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from math import fsum, hypot

from metaharness.archive.pairs import RunPair, scored_pairs
from metaharness.archive.storage.results import Results
from metaharness.archive.trials import combine_trials, episode_scores
from metaharness.core.records import Scale

_Z = 1.96  # Chance exceeds this many standard errors 1 time in 20.
_DECIMALS = 12  # Differences are rounded, so that a rounding error is no change.
_SHORTEST_PREFIX = 4
_TRACE_NAME_END = re.compile(r"(-\d+)?(\.jsonl)?$")


@dataclass(frozen=True)
class Change:
    """An episode whose score changed. `example` is the trial that changed most, with the parent's run as `a`."""

    episode: str
    before: float
    after: float
    example: RunPair


@dataclass(frozen=True)
class Comparison:
    """A candidate against one parent, on the runs that both have a score for.

    `margin` is None if either was stopped early. Racing chose the episodes that they share, so `change` is then no
    estimate of the difference between their scores.
    """

    parent: str
    parent_scores: dict[str, float]  # By episode, for the episodes that were compared.
    change: float
    margin: float | None
    is_better: bool
    fixed: list[Change]
    broken: list[Change]

    @property
    def is_noise(self) -> bool:
        return self.margin is None or abs(self.change) <= self.margin


def compare(parent: str, theirs: Results, ours: Results, scale: Scale, *, are_finished: bool) -> Comparison | None:
    """Compare our results with a parent's. Return None if they have no scored run in common."""
    pairs = scored_pairs(theirs, ours, scale)
    if not pairs:
        return None
    before = episode_scores((pair.a for pair in pairs), scale)
    after = episode_scores((pair.b for pair in pairs), scale)
    trials = defaultdict(list)
    for pair in pairs:
        trials[pair.a.episode].append(pair)

    sign = scale.combined.sign
    gains = {episode: round(sign * (after[episode] - before[episode]), _DECIMALS) for episode in before}
    changes = []
    for episode in sorted(gains, key=lambda episode: -abs(gains[episode])):
        if gain := gains[episode]:
            example = max(trials[episode], key=lambda pair: gain * scale.sign * _difference(pair))
            changes.append(Change(episode, before[episode], after[episode], example))

    shares = _shares_of_change(pairs, scale)
    change = round(fsum(shares), _DECIMALS) + 0.0  # Adding 0.0 turns a negative zero into a plain one.
    return Comparison(
        parent=parent,
        parent_scores=before,
        change=change,
        margin=noise_margin(shares) if are_finished else None,
        is_better=sign * change > 0,
        fixed=[change for change in changes if gains[change.episode] > 0],
        broken=[change for change in changes if gains[change.episode] < 0],
    )


def _difference(pair: RunPair) -> float:
    assert pair.a.score is not None and pair.b.score is not None, "only scored runs are paired"
    return pair.b.score - pair.a.score


def _shares_of_change(pairs: Sequence[RunPair], scale: Scale) -> list[float]:
    """Return what each group of related episodes adds to the change in score, weighted as a candidate's score is."""
    theirs = combine_trials((pair.a for pair in pairs), scale)
    ours = combine_trials((pair.b for pair in pairs), scale)
    datasets = [result.dataset if scale.by_dataset else "" for result in ours]
    sizes = Counter(datasets)
    shares: dict[str, float] = defaultdict(float)
    for pair, dataset in zip(map(RunPair, theirs, ours), datasets, strict=True):
        shares[pair.a.group_id] += _difference(pair) / (sizes[dataset] * len(sizes))
    return list(shares.values())


def noise_margin(shares: Sequence[float]) -> float:
    """Return the change that chance exceeds about 1 time in 20, if each share is as likely to have the other sign.

    This is the normal approximation to the sign-flip test, with one typical share added as a continuity correction.
    For pass-or-fail scores it is McNemar's test.
    """
    deviation = hypot(*shares)
    if not deviation:
        return 0.0
    typical_share = deviation * (deviation / fsum(map(abs, shares)))
    return _Z * deviation + typical_share


@dataclass(frozen=True)
class Prediction:
    """What became of each episode that a candidate was predicted to fix."""

    fixed: list[str]
    not_fixed: list[str]
    already_passed: list[str]  # The parent had the best score there, so they could not be fixed.
    not_compared: list[str]  # The candidate or its parent has no score for them.
    unknown: list[str]  # These are not the ids of search episodes.

    @property
    def checked_count(self) -> int:
        return len(self.fixed) + len(self.not_fixed) + len(self.already_passed)


def check_prediction(
    names: Iterable[str], episodes: Collection[str], comparison: Comparison | None, scale: Scale
) -> Prediction:
    """Check a prediction against the comparison with the first parent. `episodes` are the search episodes' ids."""
    prediction = Prediction([], [], [], [], [])
    found = {name: _episode_named(name, episodes) for name in names}
    prediction.unknown.extend(name for name, episode in found.items() if episode is None)
    parent_scores = comparison.parent_scores if comparison else {}
    fixed = {change.episode for change in comparison.fixed} if comparison else set()
    for episode in dict.fromkeys(filter(None, found.values())):
        if episode not in parent_scores:
            prediction.not_compared.append(episode)
        elif episode in fixed:
            prediction.fixed.append(episode)
        elif scale.combined.is_pass(parent_scores[episode]):
            prediction.already_passed.append(episode)
        else:
            prediction.not_fixed.append(episode)
    return prediction


def _episode_named(name: str, episodes: Collection[str]) -> str | None:
    """Return the episode that is meant by its id, by the start of its id, or by the path of one of its traces."""
    start = _TRACE_NAME_END.sub("", name.rpartition("/")[2])
    if start in episodes:
        return start
    matches = [episode for episode in episodes if episode.startswith(start)]
    return matches[0] if len(matches) == 1 and len(start) >= _SHORTEST_PREFIX else None
