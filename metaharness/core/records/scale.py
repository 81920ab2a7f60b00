"""The range of a task's scores, and which direction is better."""

from typing import Literal

from pydantic import Field

from metaharness.core.records.base import Record, is_empty


class Scale(Record):
    """The scores that a task can give. If `low` or `high` is None, the range has no bound at that end."""

    low: float | None = 0.0
    high: float | None = 1.0
    direction: Literal["max", "min"] = "max"
    failure: float = 0.0  # The score of an episode with no answer.
    # If this is set, a candidate's score is the mean of its scores on each dataset, whatever their sizes.
    by_dataset: bool = Field(default=False, exclude_if=is_empty)

    @property
    def sign(self) -> int:
        """1 or -1. A score multiplied by this is higher when it is better."""
        return 1 if self.direction == "max" else -1

    @property
    def best(self) -> float | None:
        """The best possible score, or None if there is no bound."""
        return self.high if self.direction == "max" else self.low

    @property
    def span(self) -> float | None:
        """The width of the range, or None if an end has no bound."""
        if self.low is None or self.high is None:
            return None
        return self.high - self.low

    @property
    def identity(self) -> object:
        """The scale's part in a study's id. For the usual kind of scale it must stay what it was in format 1."""
        if self.direction == "max" and self.span:
            return [self.low, self.high]
        return self.model_dump()

    @property
    def description(self) -> str:
        """A sentence that explains the scale to a proposer."""
        low, high = self._bounds_as_text()
        better = "higher" if self.direction == "max" else "lower"
        return f"Scores run from {low} to {high}, and {better} is better."

    def range_violation(self, score: float) -> str | None:
        """Return a phrase such as "2, outside the score range [0, 1]", or None if the score is in range."""
        meets_low = self.low is None or self.low <= score
        meets_high = self.high is None or score <= self.high
        if meets_low and meets_high:
            return None
        low, high = self._bounds_as_text()
        return f"{score:g}, outside the score range [{low}, {high}]"

    def _bounds_as_text(self) -> tuple[str, str]:
        low = "-inf" if self.low is None else f"{self.low:g}"
        high = "inf" if self.high is None else f"{self.high:g}"
        return low, high
