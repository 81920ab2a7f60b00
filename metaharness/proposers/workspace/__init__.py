"""Puts a proposer's workspace together: the brief, the search side of the archive, the facts and the notes.

Nothing here may depend on held-out results or on a verdict.
"""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from metaharness.archive.lineage import large_seed
from metaharness.archive.notes import read_notes
from metaharness.archive.store import Archive
from metaharness.core import janitor
from metaharness.core.config import Config
from metaharness.core.files.trees import Tree, write_tree
from metaharness.core.files.writing import staged_folder
from metaharness.core.records import digest
from metaharness.evaluation.data import TaskData
from metaharness.models.budget import Budget
from metaharness.proposers.base import ProposerKind, Workspace
from metaharness.proposers.workspace.brief import write_brief
from metaharness.proposers.workspace.facts import Facts
from metaharness.proposers.workspace.notes import read_own_notes
from metaharness.proposers.workspace.reduced import publish_reduced_archive


@dataclass(frozen=True)
class WorkspaceBuilder:
    """Makes workspaces from the archive's current study."""

    config: Config
    data: TaskData
    archive: Archive
    budget: Budget

    def for_iteration(self, iteration: int, wanted: int) -> Workspace:
        """Return the workspace of an iteration that is asked for `wanted` proposals.

        An iteration that was cut short gets its first brief again, with the budget that was left then. So its requests
        repeat, and are answered with the replies that were already paid for.
        """
        archive = self.archive
        notes = read_notes(archive)
        scope = self._scope(iteration)
        cache = archive.replies("proposer")
        folder = self._evidence_folder(archive.layout.reduced(archive.study.id, self.config.proposer.evidence))
        self._facts.publish(folder)
        brief = cache.get(scope)
        if brief is None:
            brief = self._brief(notes, iteration, wanted)
            cache.put(scope, brief)
        return Workspace(iteration, brief, folder, notes, wanted, archive.scale.sign, scope)

    def write_for_user(self, folder: Path) -> None:
        """Write a copy of the workspace in which the user, or their own agent, can work by hand.

        This only reads the archive. If `folder` is a workspace already, its notes and proposals are kept.
        """
        notes = read_own_notes(folder / "notes") if (folder / "notes").is_dir() else read_notes(self.archive)
        with janitor.scratch() as scratch:
            evidence = self._evidence_folder(Path(scratch))
            if (folder / "BRIEF.md").is_file() and (folder / "archive/candidates").is_dir():
                shutil.rmtree(folder / "archive")
                (folder / "BRIEF.md").unlink()
            with staged_folder(folder) as staging:
                shutil.copytree(evidence, staging / "archive", ignore=shutil.ignore_patterns(".writing-*"))
                self._facts.publish(staging / "archive")
                (staging / "BRIEF.md").write_bytes(self._brief(notes, iteration=None, wanted=1).encode())
                if repository := large_seed(self.archive):
                    write_tree(repository, staging / "archive/repository")
                if not (folder / "notes").is_dir():
                    write_tree(notes, staging / "notes")
                if not (folder / "proposals").is_dir():
                    write_tree({}, staging / "proposals")

    @cached_property
    def _facts(self) -> Facts:
        return Facts(self.archive, may_see_traces=self.config.proposer.evidence == "traces")

    def _brief(self, notes: Tree, iteration: int | None, wanted: int) -> str:
        return write_brief(
            self.config, self.data, self.archive, self.budget, notes, self._facts, iteration=iteration, wanted=wanted
        )

    def _evidence_folder(self, reduced_folder: Path) -> Path:
        """Return the folder that a proposer may read. If it may not read traces, that is built in `reduced_folder`."""
        evidence = self.config.proposer.evidence
        if evidence == "traces":
            return self.archive.layout.evidence(self.archive.study.id)
        publish_reduced_archive(
            self.archive,
            reduced_folder,
            self.data.labels,
            self._facts.is_unchanged,
            with_summaries=evidence == "summaries",
        )
        return reduced_folder

    def _scope(self, iteration: int) -> str:
        """Hash all that must be the same for an iteration to resume. Cached replies are stored under it."""
        proposer = self.config.proposer
        assert isinstance(proposer, ProposerKind)
        study = self.archive.study
        return digest(
            [study.id, iteration, len(self.archive.imports), self.data.task.description],
            [proposer.settings_with_all_keys(), self.config.harness.model_dump(), self.budget.limits.model_dump()],
            [study.search_episodes, study.seed],
        )
