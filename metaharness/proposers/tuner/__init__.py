"""The `tuner` proposer: a search over the knobs that a harness declares. It uses no model and ignores the task."""

from collections.abc import Iterable
from typing import ClassVar

from metaharness.core.errors import UserError
from metaharness.core.files.trees import Tree
from metaharness.proposers.base import ProposerContext, ProposerFactory, ProposerKind
from metaharness.proposers.tuner.knobs import find_knobs
from metaharness.proposers.tuner.search import Tuner


class TunerKind(ProposerKind):
    """The settings and capabilities of kind = "tuner"."""

    uses_model: ClassVar[bool] = False
    can_run_in_parallel: ClassVar[bool] = False  # It takes no time, and needs each score before its next choice.
    writes_code: ClassVar[bool] = False
    is_confined: ClassVar[bool] = True
    finished_reason: ClassVar[str] = "the tuner has tried every setting of the knobs"

    def open(self, context: ProposerContext) -> ProposerFactory:
        return lambda resources: Tuner(context.random_seed, context.harness.editable)

    def check_harnesses(self, harnesses: Iterable[Tree], context: ProposerContext) -> None:
        if not any(find_knobs(harness, context.harness.editable) for harness in harnesses):
            fix = "Declare one, such as SHOTS: Literal[0, 3, 5] = 0, or choose another `kind` under [proposer]."
            seed_folder = context.project / context.harness.paths[0]
            raise UserError("has no knobs for the tuner to turn", fix, where=seed_folder)
