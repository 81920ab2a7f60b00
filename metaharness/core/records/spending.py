"""The records from which the budget's totals are added up."""

from typing import Literal

from metaharness.core.records.base import Record

# The work for which a model call or an episode was paid. "smoke" is an unscored try, by a proposer or `doctor`.
Role = Literal["proposer", "smoke", "train", "search", "selection", "heldout", "run"]
# Calls to [task.judge] and to [task.models] are on record under these roles, whichever work they were made for.
TaskRole = Literal["judge", "task"]


class Cost(Record):
    """The cost of one or more model calls. `usd` is None if a model has no known price."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


class SmokeEpisodes(Record):
    """How many episodes of each split a proposer's smoke runs played."""

    search: int = 0
    train: int = 0

    def __add__(self, other: "SmokeEpisodes") -> "SmokeEpisodes":
        return SmokeEpisodes(search=self.search + other.search, train=self.train + other.train)

    def __bool__(self) -> bool:
        return bool(self.search or self.train)


class Charge(Record):
    """The cost of one model call.

    It is recorded twice under one `id`: before the call with the worst case, and then `settled` with the real cost.
    """

    type: Literal["charge"] = "charge"
    id: int
    role: Role | TaskRole
    model: str
    cost: Cost
    settled: bool


class Tick(Record):
    """The running time since the last tick, and the episodes in that time that are not counted from their results."""

    type: Literal["tick"] = "tick"
    seconds: float = 0.0
    episodes: int = 0
