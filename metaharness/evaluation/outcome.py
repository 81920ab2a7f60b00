"""What one run of an episode came to, and its trace."""

from dataclasses import dataclass, field, replace

from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.keys import concealed
from metaharness.core.records import Cost, EpisodeStatus, Json, Trace
from metaharness.evaluation.clock import TimedOutError
from metaharness.evaluation.recorder import Recorder
from metaharness.guest.files import EMPTY
from metaharness.tasks.base import Case, Changes, Grade, GradingError, Task
from metaharness.tasks.splits import Item

_SHOWN_OF_ONE, _SHOWN_OF_ALL = 20_000, 200_000  # bytes of artifacts in a trace


@dataclass
class Outcome:
    """`item` is None for the building of the harness."""

    item: Item | None
    trial: int = 0
    status: EpisodeStatus = "ok"
    grade: Grade | None = None
    answer: Json = None
    error: str = ""
    cause: HarnessError | UnavailableError | None = None
    costs: dict[str, Cost] = field(default_factory=dict)  # by call: one that a second run repeats counts once
    seconds: float = 0.0
    trace: Trace = field(default_factory=list)

    @property
    def cost(self) -> Cost:
        return sum(self.costs.values(), Cost())

    @property
    def has_answer(self) -> bool:
        return any(event["kind"] == "answer" for event in self.trace)

    @property
    def playback(self) -> bytes:
        return self.grade.playback if self.grade else b""

    @property
    def events(self) -> Trace:
        """The whole trace: what happened, between the input and the grade."""
        if self.item is None:
            return self.trace
        episode = self.item.episode
        name = {"name": episode.name} if isinstance(episode, Case) and episode.name else {}
        dataset = {"dataset": self.item.dataset} if self.item.dataset else {}
        events = [{"kind": "input", "input": episode.input, **name, **dataset}, *self.trace]
        if self.grade:
            extras = self.grade.details | ({"metrics": self.grade.metrics} if self.grade.metrics else {})
            extras |= {"findings": [f.model_dump() for f in self.grade.findings]} if self.grade.findings else {}
            events.append({"score": self.grade.score} | extras | {"kind": "grade"})
        return events

    def conceal(self, secrets: dict[str, str]) -> None:
        if secrets:
            self.trace, self.answer, self.error = concealed([self.trace, self.answer, self.error], secrets)
            self.grade = self.grade and replace(self.grade, details=concealed(self.grade.details, secrets))

    def absorb(self, recorder: Recorder) -> None:
        self.trace += recorder.trace
        self.costs |= recorder.costs
        self.seconds = round(self.seconds + recorder.clock.elapsed, 4)

    def answered(self, answer: Json, changes: Changes) -> None:
        self.answer, artifacts = answer, _shown(changes)
        self.trace.append({"kind": "answer", "answer": answer} | ({"artifacts": artifacts} if artifacts else {}))

    def fail(self, error: HarnessError | UnavailableError, task: Task) -> None:
        assert self.item is not None
        self.cause, self.error = error, str(error)
        self.trace.append({"kind": "error", "message": self.error})
        if isinstance(error, UnavailableError):
            self.status, self.grade = "unavailable", None
        else:
            self.status = "timeout" if isinstance(error, TimedOutError) else "error"
            self.grade = error.grade if isinstance(error, GradingError) else task.forfeit(self.item.episode)


def _shown(changes: Changes) -> dict[str, str | None]:
    """Each artifact's text, as far as there is room. A deleted file has None."""
    shown: dict[str, str | None] = dict.fromkeys(
        name[:240] for name in changes.deleted[:100] if not name.endswith(EMPTY)
    )
    room = _SHOWN_OF_ALL
    for name, file in changes.files.items():
        part = b"" if b"\0" in file.data else file.data[: min(room, _SHOWN_OF_ONE)]
        room -= len(part)
        shown[name.removesuffix(EMPTY)] = part.decode(errors="replace") + f"[{len(file.data):,} bytes in all]" * (
            part != file.data
        )
    return shown
