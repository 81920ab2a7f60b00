"""The `regex` grader. Matching can take exponential time, so it runs in a process with limits."""

import re
from functools import cached_property
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from metaharness.core.records import Json, Unreadable, as_text
from metaharness.tasks.graders.base import RuleGrader, answer_text
from metaharness.tasks.graders.parsing import comparable
from metaharness.tasks.graders.process import GraderProcess


def _pattern_problem(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"is not a regular expression: {error}"
    return None


def _check_pattern(pattern: str) -> str:
    if problem := _pattern_problem(pattern):
        raise ValueError(problem)
    return pattern


class RegexGrader(RuleGrader):
    """`pattern` extracts the part of the answer that must equal the target. Without it, the target is the pattern."""

    name: ClassVar[str] = "regex"
    version: ClassVar[int] = 1

    pattern: Annotated[str, Field(min_length=1), AfterValidator(_check_pattern)] | None = None

    @property
    def description(self) -> str:
        if self.pattern is None:
            return "The target is a regular expression. The answer scores 1 if that is found in it, and 0 otherwise."
        return (
            f"The last match of the regular expression `{self.pattern}` is taken from the answer, or its first "
            "group if it has one. That scores 1 if it equals the target, case and spacing aside, and 0 otherwise."
        )

    def target_problem(self, target: Json) -> str | None:
        if self.pattern is None:
            return _pattern_problem(as_text(target))
        return None

    @cached_property
    def _last_match(self) -> GraderProcess:
        return GraderProcess("last_match", grader_name=self.name)

    async def score(self, answer: Json, target: Json) -> float:
        found = await self._last_match.call(self.pattern or as_text(target), answer_text(answer))
        if found is None:
            return 0.0
        if self.pattern is None:
            return 1.0
        return float(comparable(found) == comparable(target))

    async def unreadable(self, answer: Json) -> Unreadable | None:
        if self.pattern is not None and await self._last_match.call(self.pattern, answer_text(answer)) is None:
            return "no_match"
        return None
