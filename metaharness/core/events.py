"""What a running command tells whoever listens."""

from collections.abc import Callable
from dataclasses import dataclass

from metaharness.core.records import Candidate, CandidateStatus, Totals


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Activity:
    """What is being done now. `total` is 0 where the work cannot be counted."""

    label: str
    done: int = 0
    total: int = 0
    score: float | None = None


@dataclass(frozen=True)
class Judged:
    """A candidate has run on the search split, or was turned away."""

    candidate: Candidate
    standing: CandidateStatus
    totals: Totals | None
    best: float | None


@dataclass(frozen=True)
class Spending:
    """`seconds_left` is the time budget's remainder or, without one, an estimate."""

    usd: float | None
    tokens: int
    seconds: float
    seconds_left: float | None


Event = Notice | Activity | Judged | Spending
Listener = Callable[[Event], None]
