"""The `command` proposer: any program, run in the workspace inside a sandbox."""

from pathlib import Path

from metaharness.core.config import ProposerConfig
from metaharness.core.errors import HarnessError, UserError
from metaharness.core.trees import Tree, path_problem, program_files
from metaharness.evaluation.bench import Bench
from metaharness.guest.program import NOT_FOUND
from metaharness.models.gateway import Gateway
from metaharness.proposers.base import ProposerResult, Workspace
from metaharness.proposers.proxy import ProposerProxy
from metaharness.proposers.session import ProposerSession, work_in_room


def command_files(config: ProposerConfig, project: Path, private: list[Path]) -> Tree:
    """The project's files that the command names, and those in `files`."""
    named = [
        word for word in config.command if path_problem(word.removeprefix("./")) is None and (project / word).is_file()
    ]
    return program_files(project, [*named, *config.files], private, "proposer")


async def run_program(
    bench: Bench,
    room: ProposerSession,
    name: str,
    command: list[str],
    gateway: Gateway | None,
    variables: dict[str, str],
) -> None:
    timeout, keep = bench.config.proposer.timeout, bench.config.sandbox.output
    # The program is stopped just short of the iteration's limit, so that what it printed is kept.
    arguments = {"command": command, "timeout": timeout * 0.98, "keep": keep, "page": 2 * keep, "variables": variables}
    done = await room.use("run", arguments, timeout, ProposerProxy(bench, room, gateway).serve)
    room.record({"kind": "output", "text": done.text, "status": done.status})
    said = done.text.strip().rpartition("\n")[2][-400:]  # the transcript has the rest
    if done.status == NOT_FOUND:
        fix = "Of your files, the sandbox has only those named in `command` or `files` under [proposer]."
        raise UserError(f"{name} cannot be run: {said}", "Check the sandbox's image." if variables else fix)
    if done.status != 0:
        ending = "timed out" if done.status is None else f"exited with status {done.status}"
        raise HarnessError(f"{name} {ending}: {said}")


class CommandProposer:
    def __init__(self, bench: Bench, files: Tree, gateway: Gateway | None) -> None:
        self._bench = bench
        self._files = files
        self._gateway = gateway

    async def propose(self, workspace: Workspace) -> ProposerResult:
        return await work_in_room(self._bench, workspace, self._run, self._files)

    async def _run(self, room: ProposerSession) -> None:
        command = self._bench.config.proposer.command
        room.record({"kind": "input", "input": command})
        await run_program(self._bench, room, "the proposer's command", command, self._gateway, {})
