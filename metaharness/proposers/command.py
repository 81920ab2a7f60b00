"""The `command` proposer: any program, run in the workspace inside a sandbox."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import model_validator

from metaharness.core.files.trees import Tree, path_problem, program_files
from metaharness.proposers.base import ProposerContext, ProposerFactory, ProposerKind

if TYPE_CHECKING:
    from metaharness.proposers.session import ProposerSession


class CommandKind(ProposerKind):
    """The settings and capabilities of kind = "command"."""

    is_confined: ClassVar[bool] = True
    # A command need not call a model, so [proposer.model] may be left over from another kind.
    ignores_unusable_model: ClassVar[bool] = True

    command: list[str] = []
    files: list[str] = []

    @model_validator(mode="after")
    def _check_command_is_given(self) -> Self:
        if not self.command:
            raise ValueError('a command proposer needs command = ["program", "argument", ...]')
        return self

    def project_files(self, project: Path, private: Sequence[Path]) -> Tree:
        """Return the project's files that the command names, and those in `files`."""
        named = []
        for word in self.command:
            is_relative_path = path_problem(word.removeprefix("./")) is None
            if is_relative_path and (project / word).is_file():
                named.append(word)
        return program_files(project, [*named, *self.files], private, "proposer")

    def open(self, context: ProposerContext) -> ProposerFactory:
        from metaharness.proposers.session import SandboxedProposer

        files = self.project_files(context.project, context.private)
        return partial(SandboxedProposer, self, context, work=self._run, extra_files=files)

    def describe_tools(self) -> str:
        from metaharness.proposers.session.tools import describe_command

        return describe_command()

    async def _run(self, session: "ProposerSession") -> None:
        from metaharness.proposers.session.program import run_program

        session.transcript.write({"kind": "input", "input": self.command})
        fix = "Of your files, the sandbox has only those named in `command` or `files` under [proposer]."
        await run_program(session, self.command, name="the proposer's command", fix_if_missing=fix)
