"""A workspace inside a sandbox. Files travel over the channel, so the host never walks a hostile folder."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from metaharness.core.errors import HarnessError, MetaharnessError
from metaharness.core.records import Json, Record
from metaharness.core.trees import File, Tree, make_folder
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import TimedOutError
from metaharness.evaluation.concurrency import task_group
from metaharness.models.caller import Caller
from metaharness.models.transcript import Transcript
from metaharness.proposers.base import Proposal, ProposerResult, Workspace, read_proposal
from metaharness.proposers.portable import portable
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import Call, Channel, Done, Failure, Job, connect
from metaharness.sandboxes.files import LIMITS, SentFile, packed, unpacked

T = TypeVar("T")
MAX_PROPOSALS = 100
_MAX_READS = 20_000
_Serve = Callable[[Job, Call], Coroutine[None, None, None]]


class Text(Record):
    """A tool's answer: with the files that it read, and the exit status of any program that it ran."""

    text: str
    paths: list[str] = []
    status: int | None = 0


class _Folder(Record):
    files: dict[str, SentFile]
    problem: str


def new_transcript(path: Path) -> Path:
    make_folder(path.parent)
    if path.exists():  # from a command that stopped in this iteration
        aside = (path.with_suffix(f".stopped-{number}.jsonl") for number in itertools.count(1))
        path.rename(next(other for other in aside if not other.exists()))
    return path


def record(transcript: Path, event: dict[str, Json]) -> None:
    with transcript.open("ab") as file:
        file.write(json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")


class ProposerSession:
    def __init__(self, bench: Bench, workspace: Workspace, channel: Channel) -> None:
        self._channel = channel
        self._needs_class = not bench.config.harness.command
        self._seed = bench.archive.seed_files()
        self._path = new_transcript(bench.archive.layout.transcript(workspace.iteration))
        self.iteration = workspace.iteration
        self.transcript = Transcript()
        self.files_read: dict[str, None] = {}
        self.caller = Caller("proposer", bench.archive.replies("proposer"), workspace.scope)

    def record(self, event: dict[str, Json]) -> None:
        record(self._path, event)

    async def ask(
        self,
        shape: type[T],
        operation: str,
        arguments: dict[str, Json],
        timeout: float = 60,
        serve: _Serve | None = None,
    ) -> T:
        """`serve` answers the calls that the operation makes."""
        try:
            async with asyncio.timeout(timeout), task_group() as group:
                serving = []
                with self._channel.job(operation, arguments, fork=operation != "put") as job:
                    while not isinstance(message := await job.receive(), Done):
                        if isinstance(message, Failure):
                            raise HarnessError(message.message)
                        if isinstance(message, Call) and serve:
                            serving.append(group.create_task(serve(job, message)))
                for task in serving:
                    task.cancel()
            return TypeAdapter(shape).validate_python(message.value)
        except TimeoutError:
            raise TimedOutError(f"`{operation}` timed out after {timeout:g}s") from None
        except ValidationError:
            raise HarnessError(f"`{operation}` gave a malformed answer") from None

    async def use(
        self, tool: str, arguments: dict[str, Json], timeout: float = 60, serve: _Serve | None = None
    ) -> Text:
        done = await self.ask(Text, tool, arguments, timeout, serve)
        self.files_read |= dict.fromkeys(path[:500] for path in done.paths[: _MAX_READS - len(self.files_read)])
        return done

    @property
    def gone(self) -> bool:
        return self._channel.death is not None

    async def collect(self, path: str) -> tuple[Tree, str]:
        """The acceptable files of a folder, and what was wrong with it."""
        try:
            folder = await self.ask(_Folder, "collect", {"path": path, **LIMITS})
        except HarnessError as error:
            return {}, f"{path} cannot be read: {error}"
        tree, fault = unpacked(folder.files)
        tree, refusal = portable(tree, self._seed)
        return tree, folder.problem[:1000] or fault or refusal

    async def proposal_names(self) -> list[str]:
        return (await self.ask(list[str], "folders", {"path": "proposals"}))[:MAX_PROPOSALS]

    async def proposal(self, name: str) -> Proposal:
        return read_proposal(name, *await self.collect(f"proposals/{name}"), needs_class=self._needs_class)


async def work_in_room(
    bench: Bench,
    workspace: Workspace,
    work: Callable[[ProposerSession], Awaitable[None]],
    extra: Tree | None = None,
    program: Path | None = None,
) -> ProposerResult:
    """Open the workspace, do `work` there, and collect what it left, however it ended."""
    files = {"BRIEF.md": File(workspace.brief.encode()), **(extra or {})}
    files |= {f"notes/{name}": file for name, file in workspace.notes.items()}
    harvest, limit = ProposerResult(), bench.config.proposer.timeout
    async with connect(bench.sandbox, Launch("workspace", archive=workspace.archive, program=program)) as channel:
        room = ProposerSession(bench, workspace, channel)
        try:
            await room.ask(type(None), "put", {"files": packed(files), "folders": ["notes", "proposals"]})
            async with asyncio.timeout(limit), bench.budget.deadline("proposer"):
                await work(room)
        except TimeoutError:
            harvest.failure = TimedOutError(f"the proposer was stopped after {limit:g}s")
        except MetaharnessError as error:
            harvest.failure = error
        try:
            for name in await room.proposal_names():
                harvest.proposals.append(await room.proposal(name))
            notes, problem = await room.collect("notes")
            harvest.notes = notes if notes or not problem else None
        except HarnessError as error:
            harvest.failure = harvest.failure or error
        if harvest.failure:
            room.record({"kind": "error", "message": str(harvest.failure)})
        harvest.disturbed = room.gone or room.caller.backed_off + channel.stalled > limit / 10
        harvest.files_read = list(room.files_read)
    return harvest
