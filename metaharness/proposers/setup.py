"""Takes the project's proposer from its settings to a running object, in the steps that a search needs."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from metaharness.core import janitor
from metaharness.core.config import Config
from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.files.trees import Tree
from metaharness.evaluation.evaluator import Evaluator
from metaharness.models import open_model
from metaharness.models.base import Model
from metaharness.models.gateway import Gateway
from metaharness.models.prices import check_priced
from metaharness.proposers.base import Proposer, ProposerContext, ProposerKind, ProposerResources
from metaharness.proposers.tools.sql import SearchDatabase

logger = logging.getLogger(__name__)


class ProposerSetup:
    """Make one, then call `open_model`, then `start`. The quick checks come first, and no step spends anything.

    `priced` says that there is a dollar budget, for which the model needs a price. The attribute `model` has the
    settings of the model that the proposer will use, or None.
    """

    def __init__(self, config: Config, project: Path, private: Sequence[Path], emit: Listener, *, priced: bool) -> None:
        kind = config.proposer
        assert isinstance(kind, ProposerKind), "make the settings with ProposerConfig.parse"
        self._kind = kind
        self._context = ProposerContext(project, private, config.harness, config.sandbox, config.search.seed, emit)
        self._make_proposer = kind.open(self._context)
        self._opened_model: Model | None = None
        self.model = kind.model if kind.uses_model else None
        if self.model and priced:
            try:
                check_priced(self.model, "proposer.model")
            except UserError as error:
                self._drop_model_or_raise(error)

    def check_harnesses(self, harnesses: Iterable[Tree]) -> None:
        """Raise UserError if the proposer could make nothing of the seeds and the evaluated candidates."""
        self._kind.check_harnesses(harnesses, self._context)

    async def open_model(self, stack: AsyncExitStack) -> None:
        """Open the proposer's model until `stack` closes. Call this before the slow start of a sandbox."""
        if self.model is None:
            return
        try:
            self._opened_model = await open_model(self.model, self._context.project, self._context.emit)
        except UserError as error:
            self._drop_model_or_raise(error)
        else:
            stack.push_async_callback(self._opened_model.close)

    def start(self, evaluator: Evaluator, stack: AsyncExitStack) -> tuple[Proposer, Gateway | None]:
        """Return the proposer, and the gateway to its model if it has one. They work until `stack` closes."""
        archive = evaluator.archive
        runtime = evaluator.runtime
        gateway = None
        if self.model and self._opened_model:
            gateway = Gateway(self.model, self._opened_model, runtime.budget, self._context.emit)
        scratch = Path(stack.enter_context(janitor.scratch()))
        database = SearchDatabase(archive.layout.root, self._kind.evidence, scratch)
        resources = ProposerResources(archive, evaluator.data, runtime, database, gateway)
        logger.info("Starting the %s proposer", self._kind.kind)
        return self._make_proposer(resources), gateway

    def _drop_model_or_raise(self, error: UserError) -> None:
        if not self._kind.ignores_unusable_model:
            raise error
        self.model = None
        self._context.emit(Notice(f"The {self._kind.kind} proposer gets no model: {error.problem}."))
