"""Pairs the runs of two candidates, so that they are compared on the same episodes and trials."""

from collections import Counter
from typing import NamedTuple

from metaharness.archive.storage.results import Results
from metaharness.core.records import Result, Scale


class RunPair(NamedTuple):
    """The results of the candidates a and b on the same episode and trial."""

    a: Result
    b: Result


def scored_pairs(results_a: Results, results_b: Results, scale: Scale) -> list[RunPair]:
    """Pair the runs that have a score on both sides. For a pass rate, all the trials of their episode must have one."""
    pairs = [RunPair(result, results_b[run]) for run, result in results_a.items() if run in results_b]
    pairs = [pair for pair in pairs if pair.a.score is not None and pair.b.score is not None]
    if scale.pass_rate is None:
        return pairs
    trial_counts = Counter(pair.a.episode for pair in pairs)
    return [pair for pair in pairs if trial_counts[pair.a.episode] == scale.pass_rate.trials]
