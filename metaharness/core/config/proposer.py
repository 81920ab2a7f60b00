"""The keys under [proposer] that every kind takes, and the capabilities that other code may ask a proposer about.

`metaharness.proposers.base` says how to add a kind.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, SerializeAsAny, model_validator

from metaharness.core import registry
from metaharness.core.config.model import ModelConfig
from metaharness.core.config.section import Count, KindSection, Seconds, one_of
from metaharness.core.records import TRIM, Evidence, Origin

if TYPE_CHECKING:
    from metaharness.core.files.trees import Tree


class ProposerConfig(KindSection):
    """The [proposer] table. Validating it returns an instance of the named kind's own subclass."""

    seam: ClassVar[registry.Seam] = "proposer"

    uses_model: ClassVar[bool] = True
    """Whether the proposer can call [proposer.model]. If not, that table is ignored."""

    needs_model: ClassVar[bool] = False
    """Whether [proposer.model] is required."""

    ignores_unusable_model: ClassVar[bool] = False
    """Whether to go on without a [proposer.model] that lacks its key or its price, instead of stopping."""

    can_run_in_parallel: ClassVar[bool] = True
    """Whether an iteration may start before the earlier ones have their scores, as `parallel` and `overlap` ask."""

    can_be_hurried: ClassVar[bool] = False
    """Whether the proposer is warned as its budget runs out, and so can finish for less than it usually spends."""

    writes_code: ClassVar[bool] = True
    """Whether proposals can hold code that the user did not write. Such code is never run without a sandbox."""

    is_confined: ClassVar[bool] = False
    """Whether the proposer is kept from the held-out episodes. If not, the report says so."""

    finished_reason: ClassVar[str] = "the proposer has finished"
    """Why the search has ended, when the proposer has nothing left to propose."""

    kind: Annotated[str, one_of("proposer")] = "tuner"
    evidence: Evidence = "traces"
    guidance: str = ""
    proposals: int = Field(default=3, ge=1)
    parallel: int = Field(default=1, ge=1, le=64)
    turns: int = Field(default=60, ge=2)
    context: Count = Field(default=100_000, ge=12_000)
    timeout: Seconds = 1800.0
    model: SerializeAsAny[ModelConfig] | None = None

    @model_validator(mode="after")
    def _check_model_is_given(self) -> Self:
        if self.needs_model and self.model is None:
            raise ValueError(f"the {self.kind} proposer needs a [proposer.model] section with `provider` and `name`")
        return self

    def project_files(self, project: Path, private: Sequence[Path]) -> "Tree":
        """Return the files of the project that this proposer is given. Raises UserError if one is `private`."""
        return {}


def origin_writes_code(origin: Origin) -> bool:
    """Say whether a candidate with this origin can hold code that its parents do not have."""
    if origin == TRIM:
        return False
    kind = registry.find("proposer", origin)
    assert issubclass(kind, ProposerConfig)
    return kind.writes_code
