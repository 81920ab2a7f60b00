"""The `math` grader. Simplifying a formula can take any time or memory, so `worker.py` does it within limits."""

from functools import cached_property
from typing import ClassVar

from metaharness.core.records import Json, as_text, digest
from metaharness.tasks.graders.base import RuleGrader, answer_text
from metaharness.tasks.graders.process import GraderProcess


class MathGrader(RuleGrader):
    """The answer's final result must be mathematically equal to the target's."""

    name: ClassVar[str] = "math"
    version: ClassVar[int] = 1

    @property
    def description(self) -> str:
        return (
            "The answer scores 1 if its final result is mathematically equal to the target's, and 0 otherwise. The "
            "result is what follows the last `####`, or else what is in `\\boxed{}`, is called the answer, or comes "
            "last."
        )

    @property
    def settings_identity(self) -> str:
        from importlib import metadata  # This is slow to load.

        return digest(super().settings_identity, metadata.version("math-verify"))

    @cached_property
    def _results_are_equal(self) -> GraderProcess:
        return GraderProcess("results_are_equal", grader_name=self.name)

    async def score(self, answer: Json, target: Json) -> float:
        return 1.0 if await self._results_are_equal.call(as_text(target), answer_text(answer)) else 0.0
