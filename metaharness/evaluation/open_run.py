"""One episode with no end of its own: it is not timed, graded or cached, and its trace goes to disk as it grows."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from metaharness.core.errors import HarnessError, MetaharnessError, UserError
from metaharness.core.keys import concealed
from metaharness.core.records import Candidate, Json
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import Clock, TimedOutError
from metaharness.evaluation.evaluator import Evaluation
from metaharness.evaluation.outcome import Outcome
from metaharness.evaluation.recorder import Recorder
from metaharness.evaluation.runner import Runner
from metaharness.models.base import TooSlowError
from metaharness.models.caller import Caller
from metaharness.models.gateway import CallRecord
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import connect
from metaharness.tasks.base import Attempt
from metaharness.tasks.python import PythonTask
from metaharness.tasks.splits import Item

Sink = Callable[[dict[str, Json]], None]
_REMEMBERED = 2000  # replies to which a later request may refer


class EnoughCallsError(MetaharnessError):
    """The harness asked for one more call than this command was to make."""


@dataclass
class _Uncached(Caller):
    def key(self, request: Json, temperature: float | None) -> str:
        return ""


class _OpenRecorder(Recorder):
    """Nothing in it grows. The limit on output is for each stretch between two calls or actions."""

    endless = True

    def __init__(self, bench: Bench, attempt: Attempt | None, sink: Sink, calls: float) -> None:
        limits = bench.config.sandbox
        patience = (attempt.timeout or limits.timeout) if attempt else limits.setup_timeout
        caller = _Uncached("run", patience=patience, unbroken=True)
        unlimited = limits.model_copy(update={"calls": sys.maxsize, "tokens": sys.maxsize})
        super().__init__(unlimited, bench.gateway, caller, attempt)
        self.clock = Clock(math.inf if attempt else patience)
        self._sink = sink
        self._most_calls = calls
        self._line = ""

    def _add(self, event: dict[str, Json]) -> None:
        self.flush()
        self._sink(event)
        if event["kind"] != "log":
            self._room = self._limits.output

    def _output(self, text: str) -> None:
        """By whole lines, in which a secret can be found."""
        lines, newline, self._line = (self._line + text).rpartition("\n")
        if newline:
            self._sink({"kind": "output", "text": lines + newline})

    def flush(self) -> None:
        line, self._line = self._line, ""
        if line:
            self._sink({"kind": "output", "text": line})

    @contextmanager
    def _calling(self, shown: Callable[[], Json]) -> Iterator[None]:
        if self.calls >= self._most_calls:
            raise EnoughCallsError("it has made its calls")
        self.calls += 1
        try:
            with self._asking(shown):
                yield
        except TooSlowError:
            raise TimedOutError(f"one call to the model took more than {self._caller.patience:g}s") from None
        finally:
            del self._refusals[:-1]
            self._caller.hindered -= {task for task in self._caller.hindered if task and task.done()}

    def _count(self, exchange: CallRecord) -> None:
        super()._count(exchange)
        self.costs.clear()
        for kept in (self._caller.thread.reasoning, self._relay._remembered):
            for key in list(islice(kept, max(0, len(kept) - _REMEMBERED))):
                del kept[key]


class OpenRun(Runner):
    """`sink` gets each event, with the time and without secrets."""

    def __init__(self, bench: Bench, candidate: Candidate, item: Item, sink: Sink) -> None:
        Evaluation(bench, candidate, "search")  # refuses a proposer's code where there is no sandbox
        dataset = item.dataset if bench.splits.parts else ""
        snapshot = bench.archive.snapshot(candidate, dataset)
        learned = snapshot.read_text() if snapshot.exists() else None
        super().__init__(bench.parts[dataset], bench.archive.source(candidate), "run", learned)
        self._candidate = candidate
        self._item = item
        self._sink = sink
        # Or the supervisor would stop passing output on for good. The recorder limits it.
        bench.sandbox.config = bench.sandbox.config.model_copy(update={"output": sys.maxsize})

    def _tell(self, event: dict[str, Json]) -> None:
        self._sink(concealed(event, self._secrets) | {"at": datetime.now(UTC).isoformat(timespec="milliseconds")})

    async def play(self, folder: Path, calls: float) -> None:
        """Until the harness answers. `folder` is its world's to keep."""
        item = self._item
        self._tell({"kind": "input", "input": item.episode.input, "episode": item.id, "candidate": self._candidate.id})
        try:
            self._tell({"kind": "answer", "answer": await self._until_answered(item, folder, calls)})
        except HarnessError as error:
            self._tell({"kind": "error", "message": str(error)})
            problem = f"{self._candidate.name} failed: {concealed(str(error), self._secrets)}"
            raise HarnessError(problem, "The same command starts it again, in the world as it was kept.") from None

    async def _until_answered(self, item: Item, folder: Path, calls: float) -> Json:
        bench, task = self._bench, self._bench.task
        async with AsyncExitStack() as stack:
            if isinstance(task, PythonTask):
                attempt: Attempt = task.attempt(item.episode, bench.sandbox, folder)
            else:
                attempt = task.attempt(item.episode, bench.sandbox)
            stack.push_async_callback(attempt.close)
            await attempt.open()
            building = _OpenRecorder(bench, None, self._tell, calls)
            stack.callback(building.flush)
            if self._in_world:
                beside = Launch("command", beside=attempt.container)
                channel = await stack.enter_async_context(connect(bench.sandbox, beside))
            else:
                channel, learns = await stack.enter_async_context(self._built(building, shared=False))
                if learns and self.snapshot is None and bench.train:
                    fix = f"`metaharness reevaluate {self._candidate.id}` teaches it."
                    raise UserError(f"{self._candidate.name} learns, and has not had its lessons", fix)
            building.flush()
            recorder = _OpenRecorder(bench, attempt, self._tell, calls - building.calls)
            stack.callback(recorder.flush)
            return await self._answer(channel, recorder, attempt, Outcome(item), fork=False)
