# DEPRECATED from here on: use Optimizer and Evaluator
from typing import Any


def _optimizer(bench: Any) -> Any:
    from metaharness.search.optimizer import Optimizer

    if "optimizer" not in bench.__dict__:
        bench.__dict__["optimizer"] = Optimizer(bench.evaluator, bench.links)
    return bench.optimizer


async def judge_frontier(bench: Any) -> None:
    await _optimizer(bench)._heldout.test_frontier()


async def judge_named(bench: Any, named: Any) -> None:
    await _optimizer(bench)._heldout.test_named(named)
