"""Keeps the running time on record, and tells the listener what has been spent and how long is left."""

import asyncio

from metaharness.core.events import Spending
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import missing
from metaharness.models.budget import LIMITS
from metaharness.promotion.heldout import last_look
from metaharness.search.forecast import per_episode

_WARM_UP_SECONDS = 5


async def keep_time(bench: Bench) -> None:
    budget = bench.budget
    started, first = budget.spent.time, _shares(bench)
    while True:
        budget.tick()
        spent = budget.settled
        estimates = _estimates(bench, first, spent.time - started)
        if budget.limits.time is not None:
            estimates.append(budget.left("time", "heldout"))
        usd = None if budget.unpriced else max(0, spent.usd)
        bench.emit(Spending(usd, round(spent.tokens), spent.time, max(0, min(estimates)) if estimates else None))
        await asyncio.sleep(0.25)


def _estimates(bench: Bench, first: dict[str, float], elapsed: float) -> list[float]:
    """The seconds until each limit is reached at this command's pace so far, with held-out after it."""
    if (look := last_look(bench)) and not look.verdicts:
        runners = [bench.archive.candidates[name] for name in (look.incumbent, *look.finalists)]
        return [sum(per_episode(bench, c).time * len(missing(bench, c, "heldout")) for c in runners)]
    return [
        elapsed * max(0, 1 - share) / (share - first[limit]) + bench.budget.kept.time
        for limit, share in _shares(bench).items()
        if share > first[limit] and elapsed > _WARM_UP_SECONDS
    ]


def _shares(bench: Bench) -> dict[str, float]:
    """How much of each limit, time aside, has been used."""
    budget, archive = bench.budget, bench.archive
    used = {limit: getattr(budget.settled, limit) for limit in LIMITS if limit != "time"}
    used["candidates"] = archive.proposed - sum(c.iteration is not None for c in archive.in_study("pending"))
    return {limit: amount / cap for limit, amount in used.items() if (cap := getattr(budget.limits, limit))}
