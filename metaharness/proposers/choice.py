# DEPRECATED: use metaharness.proposers.setup
from collections.abc import Callable
from contextlib import AsyncExitStack

from metaharness.evaluation.bench import Bench
from metaharness.evaluation.runners import Runners
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import Proposer
from metaharness.proposers.setup import ProposerSetup


class ProposerChoice(ProposerSetup):
    _gateway: Gateway | None = None

    async def open(self, stack: AsyncExitStack) -> Callable[[Bench], Proposer]:
        await self.open_model(stack)
        return self._start

    def gateway(self, bench: Bench) -> Gateway | None:
        return self._gateway

    def _start(self, bench: Bench) -> Proposer:
        proposer, self._gateway = self.start(
            archive=bench.archive,
            budget=bench.budget,
            sandbox=bench.sandbox,
            search_episodes=bench.splits.items["search"],
            smoke_runner=lambda tree: Runners(bench, tree, "smoke"),
        )
        return proposer
