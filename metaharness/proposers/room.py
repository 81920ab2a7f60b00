"""A workspace inside a sandbox. Files travel over the channel, so the host never walks a hostile folder."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from typing import TypeVar

from pydantic import Base64Bytes, TypeAdapter, ValidationError

from metaharness.errors import HarnessError, MetaharnessError
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.clock import TimedOutError
from metaharness.proposers.base import Harvest, Proposal, Workspace, read_proposal
from metaharness.records import Json, Record
from metaharness.sandboxes.base import Launch
from metaharness.sandboxes.channel import Channel, Done, Failure, connect
from metaharness.trees import MAX_BYTES, MAX_FILES, File, Tree, make_folder, path_problem

T = TypeVar("T")
_MAX_PROPOSALS = 100
_MAX_READS = 20_000


class Text(Record):
    """A tool's answer: with the files that it read, and the exit status of any program that it ran."""

    text: str
    paths: list[str] = []
    status: int | None = 0


class _Sent(Record):
    data: Base64Bytes
    executable: bool


class _Folder(Record):
    files: dict[str, _Sent]
    problem: str


class Room:
    def __init__(self, bench: Bench, workspace: Workspace, channel: Channel) -> None:
        self._channel = channel
        self._transcript = bench.archive.layout.transcript(workspace.iteration)
        self.files_read: dict[str, None] = {}
        make_folder(self._transcript.parent)

    def record(self, event: dict[str, Json]) -> None:
        with self._transcript.open("ab") as file:
            file.write(json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")

    async def ask(self, shape: type[T], operation: str, arguments: dict[str, Json], timeout: float = 60) -> T:
        try:
            async with asyncio.timeout(timeout):
                with self._channel.job(operation, arguments, fork=operation != "put") as job:
                    while not isinstance(message := await job.receive(), Done):
                        if isinstance(message, Failure):
                            raise HarnessError(message.message)
            return TypeAdapter(shape).validate_python(message.value)
        except TimeoutError:
            raise TimedOutError(f"`{operation}` timed out after {timeout:g}s") from None
        except ValidationError:
            raise HarnessError(f"`{operation}` gave a malformed answer") from None

    async def use(self, tool: str, arguments: dict[str, Json], timeout: float = 60) -> Text:
        done = await self.ask(Text, tool, arguments, timeout)
        self.files_read |= dict.fromkeys(path[:500] for path in done.paths[: _MAX_READS - len(self.files_read)])
        return done

    @property
    def gone(self) -> bool:
        return self._channel.death is not None

    async def collect(self, path: str) -> tuple[Tree, str]:
        """The acceptable files of a folder, and what was wrong with it."""
        try:
            folder = await self.ask(_Folder, "collect", {"path": path, "max_files": MAX_FILES, "max_bytes": MAX_BYTES})
        except HarnessError as error:
            return {}, f"{path} cannot be read: {error}"
        if len(folder.files) > MAX_FILES or sum(len(file.data) for file in folder.files.values()) > MAX_BYTES:
            return {}, f"{path} is too large"
        tree, problem = {}, folder.problem[:1000]
        folders = {str(parent) for name in folder.files for parent in PurePosixPath(name[:1000]).parents}
        for name, file in folder.files.items():
            if fault := path_problem(name) or (name in folders and f"{name!r} is both a file and a folder"):
                problem = problem or fault
            else:
                tree[name] = File(file.data, file.executable)
        return tree, problem

    async def proposal_names(self) -> list[str]:
        return (await self.ask(list[str], "folders", {"path": "proposals"}))[:_MAX_PROPOSALS]

    async def proposal(self, name: str) -> Proposal:
        return read_proposal(name, *await self.collect(f"proposals/{name}"))


async def work_in_room(
    bench: Bench, workspace: Workspace, work: Callable[[Room], Awaitable[None]], extra: Tree | None = None
) -> Harvest:
    """Open the workspace, do `work` there, and collect what it left, however it ended."""
    files = {"BRIEF.md": File(workspace.brief.encode()), **(extra or {})}
    files |= {f"notes/{name}": file for name, file in workspace.notes.items()}
    sent = {name: {"data": base64.b64encode(f.data).decode(), "executable": f.executable} for name, f in files.items()}
    harvest, limit = Harvest(), bench.config.proposer.timeout
    async with connect(bench.sandbox, Launch("workspace", archive=workspace.archive)) as channel:
        room = Room(bench, workspace, channel)
        try:
            await room.ask(type(None), "put", {"files": sent, "folders": ["notes", "proposals"]})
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
        harvest.files_read = list(room.files_read)
    return harvest
