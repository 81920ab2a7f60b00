"""The task seam."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from metaharness.errors import HarnessError, UnavailableError
from metaharness.records import Episode, Json


@dataclass(frozen=True)
class Grade:
    """`details` goes into the trace, and to a harness that learns."""

    score: float
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Json] = field(default_factory=dict)


class RefusedActionError(HarnessError):
    """The world turned an action down. The harness is told, and may go on."""


class TaskUnavailableError(UnavailableError):
    """The grader or the world could not reach something that it needs."""


class Attempt(Protocol):
    """One run of one episode."""

    async def act(self, name: str, arguments: dict[str, Json]) -> Json: ...

    async def grade(self, answer: Json) -> Grade: ...

    def close(self) -> None: ...


class Task(Protocol):
    """`grader` changes whenever the grading might. `files` may never enter a sandbox."""

    name: str
    description: str
    episodes: list[Episode]
    score_range: tuple[float, float]
    grader: str
    has_world: bool
    files: list[Path]

    def stratum(self, episode: Episode) -> str: ...

    def labels(self, exposed: Sequence[Episode]) -> list[str]:
        """Taken from train and search alone, so that not even a label comes from held-out."""

    def attempt(self, episode: Episode) -> Attempt: ...

    def forfeit(self, episode: Episode) -> Grade:
        """The grade when the harness gives no answer."""


def normalise(value: Json) -> Json:
    """Equal for values that differ only in case, spacing or Unicode form."""
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if isinstance(value, list):
        return [normalise(item) for item in value]
    if isinstance(value, dict):
        return {key: normalise(item) for key, item in value.items()}
    return value
