"""What the graders share."""

from abc import ABC, abstractmethod

from metaharness.core.config import TaskConfig
from metaharness.core.errors import HarnessError
from metaharness.core.records import Json, as_text, digest
from metaharness.tasks.graders.versions import versioned

LONGEST_ANSWER = 100_000  # characters


class Grader(ABC):
    def __init__(self, config: TaskConfig) -> None:
        self.config = config

    @property
    @abstractmethod
    def description(self) -> str:
        """Tells a proposer how an answer is scored."""

    @property
    def identity(self) -> str:
        """It changes whenever the grading might: with the grader's settings, and with its version."""
        return versioned(self.config.grader, self.settings_identity)

    @property
    def settings_identity(self) -> str:
        """It stands for all that decides a score besides our own code. The text "qa 1" is in users' study ids."""
        return digest("qa 1", self.config.model_dump(include={"grader", "pattern", "tolerance", "rubric"}))

    def objection(self, target: Json) -> str:
        """Why no answer could be graded against this target, if there is a reason."""
        return ""

    @abstractmethod
    async def score(self, answer: Json, target: Json) -> float: ...


def accepted(target: Json) -> list[Json]:
    return target if isinstance(target, list) else [target]


def text_of(answer: Json) -> str:
    """To cut an answer short would hide its end from the grader, so a longer one is not graded."""
    if len(text := as_text(answer)) > LONGEST_ANSWER:
        raise HarnessError(f"the grader takes answers of up to {LONGEST_ANSWER:,} characters")
    return text
