"""The `command` proposer: any program, run in the workspace inside a sandbox."""

from pathlib import Path

from metaharness.archive.layout import FOLDER
from metaharness.config import ProposerConfig
from metaharness.errors import HarnessError, UserError
from metaharness.evaluation.bench import Bench
from metaharness.proposers.base import Harvest, Workspace
from metaharness.proposers.room import Room, work_in_room
from metaharness.trees import File, Tree, path_problem, read_tree

_NOT_FOUND = 127  # as a shell has it


def program_files(config: ProposerConfig, project: Path, private: list[Path]) -> Tree:
    """The project's files that the command names, and those in `files`, at the same relative paths."""
    named = [
        word for word in config.command if path_problem(word.removeprefix("./")) is None and (project / word).is_file()
    ]
    tree: Tree = {}
    for name in (*named, *config.files):
        path = project / name
        inside = Path(name).as_posix() if path_problem(Path(name).as_posix()) is None else path.resolve().name
        if path.is_dir():
            tree |= {f"{inside}/{inner}": file for inner, file in read_tree(path, private).items()}
        elif not path.is_file() or path.resolve() in map(Path.resolve, private) or FOLDER in path.resolve().parts:
            problem = (
                "belongs to the task or the archive, which a proposer may not see" if path.exists() else "no such file"
            )
            raise UserError(problem, "Correct `command` or `files` under [proposer].", where=path)
        else:
            tree[inside] = File(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return tree


class CommandProposer:
    def __init__(self, bench: Bench, files: Tree) -> None:
        self._bench = bench
        self._files = files

    async def propose(self, workspace: Workspace) -> Harvest:
        return await work_in_room(self._bench, workspace, self._run, self._files)

    async def _run(self, room: Room) -> None:
        config, keep = self._bench.config.proposer, self._bench.config.sandbox.output
        room.record({"kind": "input", "input": config.command})
        # The program is stopped just short of the iteration's limit, so that what it printed is kept.
        arguments = {"command": config.command, "timeout": config.timeout * 0.98, "keep": keep, "page": 2 * keep}
        done = await room.use("run", arguments, timeout=config.timeout)
        room.record({"kind": "output", "text": done.text, "status": done.status})
        said = done.text.strip().rpartition("\n")[2][-400:]  # the transcript has the rest
        if done.status == _NOT_FOUND:
            fix = "Of your files, the sandbox has only those named in `command` or `files` under [proposer]."
            raise UserError(f"the proposer's command cannot be run: {said}", fix)
        if done.status != 0:
            ending = "timed out" if done.status is None else f"exited with status {done.status}"
            raise HarnessError(f"the proposer's command {ending}: {said}")
