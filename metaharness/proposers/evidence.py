# DEPRECATED: use metaharness.proposers.workspace.summaries
from metaharness.evaluation.bench import Bench
from metaharness.models.gateway import Gateway
from metaharness.proposers.workspace import summaries


async def write_summaries(bench: Bench, gateway: Gateway) -> None:
    await summaries.write_summaries(bench.archive, bench.task.description, gateway, bench.emit)
