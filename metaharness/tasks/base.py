"""The task seam. A task or an attempt inherits these protocols for their defaults."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.events import Listener
from metaharness.core.parsing import MARKS
from metaharness.core.records import Episode, Finding, Json
from metaharness.core.scale import Scale
from metaharness.core.trees import Tree
from metaharness.sandboxes.base import Sandbox

if TYPE_CHECKING:
    from metaharness.sandboxes.world import Ran


@dataclass(frozen=True)
class Case(Episode):
    """An episode that is more than its input and target.

    `name` is its folder. `shown` hashes the files that the harness meets, and `kept` what only the grader gets.
    """

    name: str = ""
    shown: str = ""
    kept: str = ""


@dataclass(frozen=True)
class Changes:
    """A harness's artifacts: what it wrote and deleted in the folder where it started."""

    files: Tree = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Grade:
    """`details` goes into the trace, and to a harness that learns. `playback` goes to neither."""

    score: float
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Json] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    playback: bytes = b""


class GradingError(HarnessError):
    """The grader ran and gave no score. `grade` is the worst one, with what the grader printed."""

    def __init__(self, problem: str, grade: Grade) -> None:
        super().__init__(problem)
        self.grade = grade


class RefusedActionError(HarnessError):
    """The world turned an action down. The harness is told, and may go on."""


class TaskUnavailableError(UnavailableError):
    """The grader or the world could not reach something that it needs."""


class Attempt(Protocol):
    """One run of one episode. The harness starts among `files`, if there are any, and `container` is its world."""

    files: Tree | None = None
    wants_artifacts: bool = False
    timeout: float | None = None
    container: str | None = None

    async def open(self) -> None:
        """Do what must be done before the episode's clock starts."""
        return

    async def act(self, name: str, arguments: dict[str, Json]) -> Json:
        raise RefusedActionError("this task has no world")

    async def host(self, source: Tree, command: list[str], stdin: str, given: dict[str, str], keep: int) -> "Ran":
        """Run a command harness inside `container`, with the variables `given`."""
        raise RefusedActionError("this task has no container")

    async def grade(self, answer: Json, changes: Changes) -> Grade: ...

    async def close(self) -> None:
        return


class Task(Protocol):
    """`grader` changes whenever the grading might. `files` may never enter a harness's or a proposer's sandbox.

    `actions` tells a proposer what the world does, and `caveats` tell a report's reader how far to trust the scores.
    `corpus` is as the user gave it, and must be cleaned before a harness gets it.
    """

    name: str
    description: str
    episodes: list[Episode]
    scale: Scale = Scale()
    grader: str
    files: list[Path]
    corpus: Sequence[Episode] = ()
    datasets: Mapping[str, "Task"] = {}  # where there are several
    has_world: bool = False
    has_folders: bool = False
    actions: str = ""
    caveats: tuple[str, ...] = ()

    async def prepare(self, sandbox: Sandbox, emit: Listener) -> None:
        """Get ready to run episodes, before anything is spent."""
        return

    def stratum(self, episode: Episode) -> str:
        return ""

    def labels(self, exposed: Sequence[Episode]) -> list[str]:
        """Taken from train and search alone, so that not even a label comes from held-out."""
        return []

    def attempt(self, episode: Episode, sandbox: Sandbox) -> Attempt: ...

    def forfeit(self, episode: Episode) -> Grade:
        """The grade when the harness gives no answer."""
        return Grade(self.scale.failure)


def normalise(value: Json) -> Json:
    """Equal for values that differ only in case, spacing or Unicode form."""
    if isinstance(value, str):
        pieces = [value] if value.isascii() else MARKS.split(value)
        return " ".join("".join(unicodedata.normalize("NFKC", piece) for piece in pieces).casefold().split())
    if isinstance(value, list):
        return [normalise(item) for item in value]
    if isinstance(value, dict):
        return {key: normalise(item) for key, item in value.items()}
    return value
