"""The datasets that were held back whole: a look's best finalist against the seed, on each."""

from dataclasses import replace

from metaharness.core.errors import BudgetExhaustedError, HarnessError
from metaharness.core.events import Notice
from metaharness.evaluation.bench import Bench
from metaharness.models.budget import Amounts
from metaharness.promotion import controls


async def judge_transfer(bench: Bench) -> None:
    """It follows a verdict and has no say in one. A harness learns each dataset's own train split first."""
    archive, sign = bench.archive, bench.task.scale.sign
    if not (bench.splits.transfer and (looks := [look for look in archive.looks if look.verdicts])):
        return
    look = looks[-1]
    best = archive.candidates[look.winner or max(look.verdicts, key=lambda verdict: sign * verdict.delta).candidate]
    if best == archive.seed:
        return
    bench.budget.kept = Amounts()
    for name, splits in bench.splits.transfer.items():
        other = replace(bench, task=bench.task.datasets[name], splits=splits)
        try:
            await controls.transfer(bench, other, best, "dataset", name)
        except BudgetExhaustedError as error:
            bench.emit(Notice(f"Transfer to {name} is not finished: {error.problem}. {error.fix}"))
            return
        except HarnessError as error:
            bench.emit(Notice(f"There is no transfer to {name}, as a harness cannot be built for it: {error.problem}"))
