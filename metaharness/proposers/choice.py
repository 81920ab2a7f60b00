"""The proposer that a project names: checked before anything is spent, and then opened."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from metaharness.core.config import Config
from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.registry import built_in
from metaharness.evaluation.bench import Bench
from metaharness.models import open_model
from metaharness.models.base import Model
from metaharness.models.gateway import Gateway, check_priced
from metaharness.proposers.agent import Agent
from metaharness.proposers.base import Proposer
from metaharness.proposers.command import CommandProposer, command_files
from metaharness.proposers.plugin_adapter import PluggedProposer, make_proposer
from metaharness.proposers.programs import PROGRAMS, ProgramProposer, installed
from metaharness.proposers.tuner import Tuner


class ProposerChoice:
    def __init__(self, config: Config, project: Path, private: list[Path], emit: Listener, *, priced: bool) -> None:
        self._config, self._project, self._emit = config, project, emit
        self._kind = config.proposer.kind
        self._files = command_files(config.proposer, project, private)
        self._proposer_model: Model | None = None
        self.model = None if self._kind == "tuner" else config.proposer.model
        self._plugin = None if self._kind in built_in("proposer") else make_proposer(config.proposer, project, emit)
        if self._kind in PROGRAMS:
            self._program(docker=False)
        if self.model and priced:
            try:
                check_priced(self.model, "proposer.model")
            except UserError as error:
                self._go_without(error)

    def _go_without(self, error: UserError) -> None:
        """A command need not call a model, so [proposer.model] may be left over from another kind."""
        if self._kind != "command":
            raise error
        self.model = None
        self._emit(Notice(f"The proposer's command gets no model: {error.problem}."))

    def _program(self, *, docker: bool) -> Path | None:
        sandbox = self._config.sandbox
        return installed(
            self._kind, in_sandbox=bool(sandbox.packages or sandbox.image or sandbox.dockerfile), docker=docker
        )

    async def open(self, stack: AsyncExitStack) -> Callable[[Bench], Proposer]:
        """The model comes first: a missing key should not cost the wait for a sandbox."""
        if self.model:
            try:
                self._proposer_model = await open_model(self.model, self._project, self._emit)
                stack.push_async_callback(self._proposer_model.close)
            except UserError as error:
                self._go_without(error)
        return self._proposer

    def gateway(self, bench: Bench) -> Gateway | None:
        return (
            Gateway(self.model, self._proposer_model, bench.budget, bench.emit)
            if self.model and self._proposer_model
            else None
        )

    def _proposer(self, bench: Bench) -> Proposer:
        if self._kind == "tuner":
            return Tuner(self._config.search.seed, self._config.harness.editable)
        gateway = self.gateway(bench)
        if self._plugin:
            return PluggedProposer(bench, self._plugin, gateway)
        if self._kind == "command":
            return CommandProposer(bench, self._files, gateway)
        assert gateway is not None
        if self._kind == "agent":
            return Agent(bench, gateway)
        return ProgramProposer(bench, gateway, self._program(docker=bench.sandbox.name == "docker"))
