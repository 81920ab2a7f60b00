"""How two candidates differ in what they do, on the search runs that both have a score for."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import sqrt
from statistics import fmean, stdev

from metaharness.archive.results import Results
from metaharness.archive.store import Archive
from metaharness.archive.totals import weights
from metaharness.core.records import Candidate, Json, Result, Trace, as_text

_ALPHA = 0.025  # each end of a 95% interval
_COSTS: dict[str, Callable[[Result], float | None]] = {
    "tokens": lambda result: result.cost.tokens,
    "usd": lambda result: result.cost.usd,
    "seconds": lambda result: result.seconds,
}
_REMARKS = ("log", "output")
_INCIDENTAL = ("seq", "seconds", "usd", "usage", "retries", "reused")
_START = 200  # characters of an input or an answer
_Pair = tuple[Result, Result]


def input_of(archive: Archive, run: Result) -> str:
    """Its start, or the name of an episode that has one."""
    with archive.layout.trace(run.study, run.candidate, run.split, run.episode, run.trial).open("rb") as file:
        first = json.loads(file.readline())
    return as_text(first.get("name") or first.get("input", ""))[:_START]


def answer_of(run: Result) -> str:
    """Its start, or that of its error's last line."""
    return (run.error.rpartition("\n")[2] or as_text(run.answer))[:_START]


def _grouped(pairs: Sequence[_Pair], field: str) -> dict[str, list[_Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[getattr(pair[0], field)].append(pair)
    return groups


def _means(units: Sequence[Sequence[_Pair]], value: Callable[[Result], float | None]) -> list[list[float]]:
    return [[fmean(value(pair[side]) or 0 for pair in unit) for unit in units] for side in (0, 1)]


def _score(archive: Archive, units: Sequence[Sequence[_Pair]]) -> dict[str, Json]:
    """With the test that held-out uses."""
    from metaharness.promotion.statistics import compare

    shares = weights([[a for a, _ in unit] for unit in units], archive.scale)
    old, new = map(fmean, _means(units, lambda result: result.score))
    if shares:
        pairs, flat = [pair for unit in units for pair in unit], [share for unit in shares for share in unit]
        old, new = (fmean([pair[side].score or 0 for pair in pairs], flat) for side in (0, 1))
    found: dict[str, Json] = {"a": old, "b": new, "delta": new - old, "low": None, "high": None}
    if len(units) > 1:
        verdict = compare(
            "", [[(b.score, a.score) for a, b in unit] for unit in units], archive.scale, _ALPHA, weights=shares
        )
        found |= {"low": verdict.low, "high": verdict.high}
    return found


def _cost(units: Sequence[Sequence[_Pair]], value: Callable[[Result], float | None]) -> dict[str, Json] | None:
    """With a t-interval."""
    from scipy.special import stdtrit

    if any(value(result) is None for unit in units for pair in unit for result in pair):
        return None
    old, new = _means(units, value)
    changes, count = [b - a for a, b in zip(old, new, strict=True)], len(units)
    found = {"a": fmean(old), "b": fmean(new), "delta": (delta := fmean(changes)), "low": None, "high": None}
    if count > 1:
        reach = float(stdtrit(count - 1, 1 - _ALPHA)) * stdev(changes) / sqrt(count)
        found |= {"low": delta - reach, "high": delta + reach}
    return found


def _moved(archive: Archive, pairs: Sequence[_Pair], direction: int) -> list[dict[str, Json]]:
    """The episodes whose mean over trials got better, or for -1 worse; the largest change first."""
    found = []
    for episode, runs in _grouped(pairs, "episode").items():

        def gain(pair: _Pair) -> float:
            return direction * archive.scale.sign * ((pair[1].score or 0) - (pair[0].score or 0))

        if (size := round(fmean(map(gain, runs)), 12)) > 0:
            (old,), (new,), (a, b) = *_means([runs], lambda result: result.score), max(runs, key=gain)
            told = {"input": input_of(archive, a), "answer_a": answer_of(a), "answer_b": answer_of(b)}
            found.append((size, {"episode": episode, "trial": a.trial, "score_a": old, "score_b": new} | told))
    return [row for _, row in sorted(found, key=lambda item: -item[0])]


def scored_pairs(old: Results, new: Results) -> list[_Pair]:
    """Pair the runs that have a score on both sides."""
    return [(old[run], new[run]) for run in old if run in new and None not in (old[run].score, new[run].score)]


def behaviour(archive: Archive, a: Candidate, b: Candidate) -> dict[str, Json] | None:
    """Compare two candidates of the current study. The result is None if they share no scored run."""
    pairs = scored_pairs(archive.results(a, "search"), archive.results(b, "search"))
    return paired_behaviour(archive, pairs) if pairs else None


def paired_behaviour(archive: Archive, pairs: Sequence[_Pair]) -> dict[str, Json]:
    """Differences are b's less a's, for pairs (a, b). Trials and groups count as one observation each.

    The two sides may come from different studies that share the archive's scale and search episodes.
    """
    units, study = list(_grouped(pairs, "group_id").values()), archive.study
    return {
        "runs": len(pairs),
        "of": len(study.search_episodes) * study.trials,
        "by_group": len({len(unit) for unit in units}) > 1,
        "direction": archive.scale.direction,
        "score": _score(archive, units),
        **{name: _cost(units, value) for name, value in _COSTS.items()},
        "fixed": _moved(archive, pairs, 1),
        "broken": _moved(archive, pairs, -1),
    }


def _essence(event: dict[str, Json]) -> str:
    """A provider makes up new ids for each reply's tool calls, so they are left out too."""

    def bare(message: Json) -> Json:
        calls = [[call.get("name"), call.get("arguments")] for call in message.get("tool_calls", [])]
        return [message.get("role"), message.get("content", message.get("text")), calls]

    kept = {name: value for name, value in event.items() if name not in _INCIDENTAL}
    if "reply" in kept:
        request = kept["request"] | {"messages": [bare(message) for message in kept["request"]["messages"]]}
        kept |= {"request": request, "reply": bare(kept["reply"])}
    return json.dumps(kept, sort_keys=True)


def aligned(a: Trace, b: Trace) -> dict[str, Json]:
    """`shared` is what both did, and each of `a` and `b` starts with the first step that differs.

    What a harness logs or prints is no step.
    """
    steps = [[place for place, event in enumerate(trace) if event["kind"] not in _REMARKS] for trace in (a, b)]
    same = [_essence(a[ours]) == _essence(b[theirs]) for ours, theirs in zip(*steps, strict=False)]
    count = same.index(False) if False in same else len(same)
    ours, theirs = ([*places, len(trace)][count] for places, trace in zip(steps, (a, b), strict=True))
    is_same = count == len(steps[0]) == len(steps[1])
    shared = [a[place] for place in steps[0][:count]]
    return {"step": None if is_same else count + 1, "shared": shared, "a": a[ours:], "b": b[theirs:]}
