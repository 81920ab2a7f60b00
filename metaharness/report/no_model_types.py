"""The report types for the baselines that call no model. As in `types`, the field names are public."""

from operator import not_

from pydantic import Field

from metaharness.report.base import ReportModel, ScoreFinding


class BaselineReport(ReportModel):
    """A classifier that calls no model, and how a candidate does against it."""

    name: str  # "majority label", "nearest neighbour" or "linear classifier"
    score: float
    datasets: dict[str, float] = Field(default={}, exclude_if=not_)  # the score on each, if there are several
    delta: float  # the candidate's score minus this one's
    low: float  # `low` and `high` are the 95% interval of `delta`
    high: float
    n: int  # the number of independent observations
    finding: ScoreFinding  # about the candidate


class NoModelReport(ReportModel):
    """The winner, or the seed if there is none, beside the no-model baselines on the episodes of one look."""

    look: int  # its number
    candidate: str  # its id
    score: float | None
    baselines: list[BaselineReport]
    notes: list[str]  # what the classifiers' limits left out
    candidate_label: str = Field(default="", exclude=True)
