"""From episodes' results to a candidate's totals."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from metaharness.records import Cost, Result, Totals


def total(results: Sequence[Result], worst: float) -> Totals:
    scored = [result for result in results if result.score is not None]
    cost = sum((result.cost for result in scored), Cost())
    count = len(scored) or 1
    metrics = defaultdict(list)
    for result in scored:
        for name, value in result.metrics.items():
            metrics[name].append(value)
    return Totals(
        episodes=len(results),
        failed=sum(result.status in ("error", "timeout") for result in results),
        unavailable=len(results) - len(scored),
        score=fmean(result.score or 0.0 for result in scored) if scored else None,
        floor=fmean([worst if result.score is None else result.score for result in results] or [worst]),
        tokens=cost.tokens / count,
        usd=None if cost.usd is None else cost.usd / count,
        seconds=round(sum(result.seconds for result in scored) / count, 4),
        metrics={name: fmean(values) for name, values in sorted(metrics.items())},
    )
