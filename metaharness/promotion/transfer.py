# DEPRECATED from here on: use Optimizer and Evaluator
from typing import Any

from metaharness.promotion.controls import compare_on_transfer_datasets


async def judge_transfer(bench: Any) -> None:
    await compare_on_transfer_datasets(bench.evaluator)
