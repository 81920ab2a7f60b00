"""From episodes' results to a candidate's totals."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import isclose
from statistics import fmean

from metaharness.core.records import Cost, Result, Totals
from metaharness.core.scale import Scale


def _means(results: Sequence[Result], scale: Scale) -> dict[str, float]:
    """By dataset, with a run that has no score as the worst."""
    scores = defaultdict(list)
    for result in results:
        scores[result.dataset * scale.by_dataset].append(scale.failure if result.score is None else result.score)
    return {name: fmean(found) for name, found in sorted(scores.items())}


def weights(units: Sequence[Sequence[Result]], scale: Scale) -> list[list[float]] | None:
    """Each run's, so that datasets weigh the same, as do the units of one, and the mean unit weighs 1.

    None where that is the plain mean of the units' means. A unit can lie in several datasets.
    """
    if not scale.by_dataset:
        return None
    runs = [Counter(result.dataset for result in unit) for unit in units]
    sizes = Counter(name for counts in runs for name in counts)
    found = [
        [len(units) / (len(sizes) * sizes[result.dataset] * counts[result.dataset]) for result in unit]
        for unit, counts in zip(units, runs, strict=True)
    ]
    return None if all(isclose(weight * len(unit), 1) for unit in found for weight in unit) else found


def total(results: Sequence[Result], scale: Scale) -> Totals:
    scored = [result for result in results if result.score is not None]
    cost = sum((result.cost for result in scored), Cost())
    count = len(scored) or 1
    metrics = defaultdict(list)
    for result in scored:
        for name, value in result.metrics.items():
            metrics[name].append(value)
    means = _means(scored, scale)
    return Totals(
        episodes=len(results),
        failed=sum(result.status in ("error", "timeout") for result in results),
        unavailable=len(results) - len(scored),
        score=fmean(means.values()) if scored else None,
        floor=fmean(_means(results, scale).values() or [scale.failure]),
        tokens=cost.tokens / count,
        usd=None if cost.usd is None else cost.usd / count,
        seconds=round(sum(result.seconds for result in scored) / count, 4),
        metrics={name: fmean(values) for name, values in sorted(metrics.items())},
        datasets=means if scale.by_dataset else {},
    )
