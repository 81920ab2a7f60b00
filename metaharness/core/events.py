"""The events by which a running command reports its progress to a listener, such as the command line's display."""

from collections.abc import Callable
from dataclasses import dataclass

from metaharness.core.records import Candidate, CandidateStatus, Totals


@dataclass(frozen=True)
class Notice:
    """A message for the user."""

    text: str


@dataclass(frozen=True)
class Activity:
    """What the command is doing now. `total` is 0 if the work cannot be counted."""

    label: str
    done: int = 0
    total: int = 0
    score: float | None = None


@dataclass(frozen=True)
class CandidateEvaluated:
    """A candidate has run on the search split, or was rejected. `best` is the best search score so far."""

    candidate: Candidate
    status: CandidateStatus
    totals: Totals | None
    best: float | None


@dataclass(frozen=True)
class Spending:
    """What has been spent so far. `seconds_left` estimates the time to go, and is None without a sound estimate."""

    usd: float | None
    tokens: int
    seconds: float
    seconds_left: float | None


Event = Notice | Activity | CandidateEvaluated | Spending
Listener = Callable[[Event], None]
