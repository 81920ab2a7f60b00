"""The report of a trim. Its field names are public, like those in `types`."""

from typing import Literal

from pydantic import Field

from metaharness.core.records import ChangeEffect
from metaharness.report.base import ReportModel


class TrimmedHarness(ReportModel):
    """A candidate that a trim is about, with its means on the search split. They are None if it has no score there."""

    id: str
    name: str
    score: float | None
    tokens: float | None

    @property
    def label(self) -> str:
        return f"{self.id} {self.name}"


class ChangeReport(ReportModel):
    """A change that earned its place."""

    paths: list[str]
    summary: str  # the start of what it adds, or else of what it removes
    patch: str
    effect: ChangeEffect | None  # None if the other changes do not load or run without it


class TrimReport(ReportModel):
    """What `trim` found. No figure in it comes from a held-out episode."""

    outcome: Literal["trimmed", "all_kept", "none_kept"]
    original: TrimmedHarness
    seed: TrimmedHarness
    result: TrimmedHarness | None  # the original if all its changes were kept, and None if none was
    changes: int  # how many the original has
    kept: list[ChangeReport]
    measured_on: Literal["search"] = "search"
    episodes: int
    combine: str
    study: str  # the id of the study that it was measured in
    is_current: bool  # whether that is the current study
    has_heldout: bool = Field(default=True, exclude=True)  # whether that study has episodes to test the result on
