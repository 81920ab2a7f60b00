"""A workspace inside a sandbox, which is where everything untrusted that a proposer does takes place.

Files travel in and out as messages on the sandbox's channel, so the host never walks a folder that untrusted code made.
`metaharness.guest.workspace` is the other end.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from metaharness.archive.lineage import large_seed, seed_files
from metaharness.core.config import ProposerConfig
from metaharness.core.errors import HarnessError, MetaharnessError
from metaharness.core.files.trees import File, Tree
from metaharness.core.records import Json, Record
from metaharness.evaluation.clock import TimedOutError
from metaharness.evaluation.concurrency import task_group
from metaharness.models.caller import Caller
from metaharness.proposers.base import (
    MAX_PROPOSALS,
    Proposal,
    ProposerContext,
    ProposerResources,
    ProposerResult,
    Workspace,
    read_proposal,
)
from metaharness.proposers.filenames import drop_unportable_files
from metaharness.proposers.parents import inherits_class, with_fixed_part
from metaharness.proposers.tools.smoke import SmokeTester
from metaharness.proposers.transcript import TranscriptFile
from metaharness.sandboxes.channel import Channel, Job, start_guest
from metaharness.sandboxes.messages import FOLDER_LIMITS, Call, Done, Failure, SentFile, decode_files, encode_files

logger = logging.getLogger(__name__)

T = TypeVar("T")
CallHandler = Callable[[Job, Call], Coroutine[None, None, None]]

_DEFAULT_TIMEOUT = 60
_MAX_FILES_READ = 20_000
_MAX_PATH_CHARACTERS = 500
_MAX_PROBLEM_CHARACTERS = 1000


class ToolOutput(Record):
    """What a tool in the sandbox returns.

    `paths` are the files that it read. `status` is the exit status of the program that it ran, or None after a timeout.
    `file` is the picture or the PDF that it read.
    """

    text: str
    paths: list[str] = []
    status: int | None = 0
    file: SentFile | None = None


class _CollectedFolder(Record):
    files: dict[str, SentFile]
    problem: str


class ProposerSession:
    """One iteration's open sandbox, with the settings and resources that the work in it needs."""

    def __init__(
        self,
        config: ProposerConfig,
        context: ProposerContext,
        resources: ProposerResources,
        workspace: Workspace,
        channel: Channel,
    ) -> None:
        archive = resources.archive
        self.config = config
        self.context = context
        self.resources = resources
        self.workspace = workspace
        self.caller = Caller("proposer", archive.replies("proposer"), workspace.scope)
        self.transcript = TranscriptFile(archive.layout.transcript(workspace.iteration))
        self.smoke_tester = SmokeTester(resources, workspace, self.transcript)
        self._channel = channel
        self._seed = seed_files(archive)
        self._files_read: dict[str, None] = {}  # An ordered set.

    @property
    def files_read(self) -> list[str]:
        """The workspace's files that the proposer has read, in order."""
        return list(self._files_read)

    @property
    def sandbox_is_lost(self) -> bool:
        return self._channel.end_reason is not None

    async def request(
        self,
        result_type: type[T],
        operation: str,
        arguments: dict[str, Json],
        timeout: float = _DEFAULT_TIMEOUT,
        on_call: CallHandler | None = None,
    ) -> T:
        """Run an operation in the sandbox and check the type of its result. Raises HarnessError if it fails.

        `on_call` answers the calls that the operation makes to the host, such as a program's HTTP requests.
        """
        try:
            async with asyncio.timeout(timeout):
                result = await self._run_job(operation, arguments, on_call)
            return TypeAdapter(result_type).validate_python(result)
        except TimeoutError:
            raise TimedOutError(f"`{operation}` timed out after {timeout:g}s") from None
        except ValidationError:
            raise HarnessError(f"`{operation}` gave a malformed answer") from None

    async def _run_job(self, operation: str, arguments: dict[str, Json], on_call: CallHandler | None) -> Json:
        async with task_group() as group:
            handlers = []
            # `put` sets the workspace up for all later operations, so it alone does not run in a fork.
            with self._channel.job(operation, arguments, fork=operation != "put") as job:
                while True:
                    message = await job.receive()
                    if isinstance(message, Done):
                        break
                    if isinstance(message, Failure):
                        raise HarnessError(message.message)
                    if isinstance(message, Call) and on_call:
                        handlers.append(group.create_task(on_call(job, message)))
            for handler in handlers:
                handler.cancel()
        return message.value

    async def use_tool(
        self,
        tool: str,
        arguments: dict[str, Json],
        timeout: float = _DEFAULT_TIMEOUT,
        on_call: CallHandler | None = None,
    ) -> ToolOutput:
        """Run one of the sandbox's tools, such as `run` or `read`, and note the files that it read."""
        output = await self.request(ToolOutput, tool, arguments, timeout, on_call)
        room_left = _MAX_FILES_READ - len(self._files_read)
        for path in output.paths[:room_left]:
            self._files_read[path[:_MAX_PATH_CHARACTERS]] = None
        return output

    async def read_folder(self, path: str) -> tuple[Tree, str]:
        """Return the acceptable files of a folder in the workspace, and the first thing wrong with it, or ""."""
        try:
            folder = await self.request(_CollectedFolder, "collect", {"path": path, **FOLDER_LIMITS})
        except HarnessError as error:
            return {}, f"{path} cannot be read: {error}"
        tree, path_problem = decode_files(folder.files)
        tree, name_problem = drop_unportable_files(tree, self._seed)
        return tree, folder.problem[:_MAX_PROBLEM_CHARACTERS] or path_problem or name_problem

    async def proposal_names(self) -> list[str]:
        names = await self.request(list[str], "folders", {"path": "proposals"})
        return names[:MAX_PROPOSALS]

    async def read_proposal(self, name: str) -> Proposal:
        """Return the whole harness that a folder under proposals/ stands for."""
        archive = self.resources.archive
        files, problem = await self.read_folder(f"proposals/{name}")
        needs_class = self.context.harness.is_class and not inherits_class(large_seed(archive))
        return with_fixed_part(archive, read_proposal(name, files, problem, needs_class=needs_class))


@dataclass(frozen=True)
class SandboxedProposer:
    """A proposer that opens a sandbox for each iteration, does `work` there, and collects what that left.

    `extra_files` are added to the workspace. `program_folder` is a folder of the host's to mount, read-only.
    """

    config: ProposerConfig
    context: ProposerContext
    resources: ProposerResources
    work: Callable[[ProposerSession], Awaitable[None]]
    extra_files: Tree = field(default_factory=dict)
    program_folder: Path | None = None

    async def propose(self, workspace: Workspace) -> ProposerResult:
        sandbox = self.resources.sandbox
        repository = large_seed(self.resources.archive)
        starting = start_guest(sandbox, "workspace", repository, archive=workspace.archive, program=self.program_folder)
        async with starting as channel:
            logger.info("Iteration %d: opened the proposer's sandbox", workspace.iteration)
            session = ProposerSession(self.config, self.context, self.resources, workspace, channel)
            result = ProposerResult(failure=await self._work_until_done(session))
            await _collect(session, result)
            if result.failure:
                session.transcript.write({"kind": "error", "message": str(result.failure)})
            seconds_lost = session.caller.backoff_seconds + channel.stalled_seconds
            result.disturbed = session.sandbox_is_lost or seconds_lost > self.config.timeout / 10
            result.files_read = session.files_read
            result.smoke_episodes = session.smoke_tester.counts
        logger.info("Iteration %d: collected %d proposals", workspace.iteration, len(result.proposals))
        return result

    async def _work_until_done(self, session: ProposerSession) -> MetaharnessError | None:
        """Put the workspace's files in the sandbox and do the work. Return the error that ended it, if any."""
        files = {"BRIEF.md": File(session.workspace.brief.encode()), **self.extra_files}
        for name, file in session.workspace.notes.items():
            files[f"notes/{name}"] = file
        try:
            await session.request(type(None), "put", {"files": encode_files(files), "folders": ["notes", "proposals"]})
            async with asyncio.timeout(self.config.timeout), self.resources.budget.deadline("proposer"):
                await self.work(session)
        except TimeoutError:
            return TimedOutError(f"the proposer was stopped after {self.config.timeout:g}s")
        except MetaharnessError as error:
            return error
        return None


async def _collect(session: ProposerSession, result: ProposerResult) -> None:
    """Add the workspace's proposals and notes to `result`, as far as they can be read."""
    try:
        for name in await session.proposal_names():
            result.proposals.append(await session.read_proposal(name))
        notes, problem = await session.read_folder("notes")
        if notes or not problem:  # A folder that cannot be read at all must not wipe out the earlier notes.
            result.notes = notes
    except HarnessError as error:
        result.failure = result.failure or error
