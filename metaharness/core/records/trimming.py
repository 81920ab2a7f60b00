"""The record of a trim: which of a candidate's changes stayed, and what each of them does."""

from typing import Literal

from metaharness.core.records.base import Record

TRIM = "trim"  # The origin of a candidate that `trim` made.


class ChangeEffect(Record):
    """The trimmed candidate's means on the search episodes, less its means without one change."""

    score: float
    fixed: int  # How many episodes score better with the change.
    broken: int
    tokens: float
    usd: float | None
    seconds: float
    metrics: dict[str, float] = {}


class KeptChange(Record):
    """One change that stayed. It has no `effect` if the others do not load or run without it."""

    tree_without: str  # The git tree of the trimmed candidate without this change.
    effect: ChangeEffect | None


class Trim(Record):
    """What became of a candidate's changes to `seed`.

    `result` is the candidate itself if every change stayed, and None if none did.
    """

    type: Literal["trim"] = "trim"
    study: str
    candidate: str
    seed: str
    result: str | None
    changes: int  # How many the candidate has.
    episodes: int  # How many search episodes the effects were measured on.
    combine: str  # How their scores combine an episode's trials.
    kept: list[KeptChange]
