"""What a task's scores can be, and which way is better."""

from operator import not_
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Scale(BaseModel):
    """An end that is None is open. `failure` is the score of an episode with no answer. This is a stored record.

    With `by_dataset`, a candidate's score is the mean of its scores on each dataset, whatever their sizes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    low: float | None = 0.0
    high: float | None = 1.0
    direction: Literal["max", "min"] = "max"
    failure: float = 0.0
    by_dataset: bool = Field(default=False, exclude_if=not_)

    @property
    def sign(self) -> int:
        """A score times this is higher when it is better."""
        return 1 if self.direction == "max" else -1

    @property
    def best(self) -> float | None:
        return self.high if self.direction == "max" else self.low

    @property
    def span(self) -> float | None:
        return None if self.low is None or self.high is None else self.high - self.low

    @property
    def identity(self) -> object:
        """For a study's id, which for the usual scale must stay what it was in format 1."""
        return [self.low, self.high] if self.direction == "max" and self.span else self.model_dump()

    @property
    def words(self) -> str:
        low, high = self._ends
        return f"Scores run from {low} to {high}, and {'higher' if self.direction == 'max' else 'lower'} is better."

    @property
    def _ends(self) -> tuple[str, str]:
        return "-inf" if self.low is None else f"{self.low:g}", "inf" if self.high is None else f"{self.high:g}"

    def outside(self, score: float) -> str:
        """How a score breaks the range, if it does."""
        if (self.low is None or self.low <= score) and (self.high is None or score <= self.high):
            return ""
        return "{:g}, outside the score range [{}, {}]".format(score, *self._ends)
