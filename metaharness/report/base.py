"""What the report types are built on. A type in a module of its own imports these, and `types` imports that type."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from metaharness.core.records import Json

ScoreFinding = Literal["better", "worse", "the same", "not shown to differ"]
"""What the evidence says about one candidate's score against another's."""

CONTROL_FINDINGS: dict[str, ScoreFinding] = {
    "promoted": "better",
    "rejected": "worse",
    "inconclusive": "not shown to differ",
}
"""The finding for each verdict of a comparison that promotes nothing."""


class ReportModel(BaseModel):
    """The base class of the report types."""

    # Most commands use only a few of the types, so each is compiled when it is first used.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def to_json(self) -> dict[str, Json]:
        """Return the public form of this report, as plain dicts and lists."""
        return self.model_dump()
