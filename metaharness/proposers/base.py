"""The proposer seam: what a proposer must do, what it is given, and what it returns.

`ProposerKind` states the contract.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from metaharness.core.config import HarnessConfig, ProposerConfig, SandboxConfig
from metaharness.core.errors import MetaharnessError
from metaharness.core.events import Listener
from metaharness.core.files.trees import LargeTree, Tree, is_always_excluded, own_files
from metaharness.core.records import Json, SmokeEpisodes
from metaharness.proposers.manifest import MANIFEST, Manifest, read_manifest

if TYPE_CHECKING:  # This module is imported whenever a project file is loaded, and these are slow to import.
    from metaharness.archive.store import Archive
    from metaharness.evaluation.data import TaskData
    from metaharness.evaluation.runtime import Runtime
    from metaharness.models.budget import Budget
    from metaharness.models.gateway import Gateway
    from metaharness.proposers.tools.sql import SearchDatabase
    from metaharness.sandboxes.base import Sandbox

MAX_PROPOSALS = 100  # From one iteration.


class ProposerKind(ProposerConfig):
    """The base class of proposers. An instance is the project's [proposer] table, and can open its proposer.

    Registration
        Subclass this. Declare the kind's own keys as fields, check them in pydantic validators, and set the
        capabilities that `ProposerConfig` documents. Then add one line to `BUILT_IN` in `metaharness.proposers`. The
        module is imported whenever a project file is loaded, so it must import anything slow inside `open`.
        tests/proposers/test_proposer_conformance.py tests every registered kind. A third party registers an entry point
        instead: see `plugin_adapter`.

    Duties
        One call of `Proposer.propose` is one iteration. The proposer reads the `Workspace` and returns whole harnesses.
        It never changes the workspace's `archive`, and never records or scores a candidate: the search does. Nothing
        from the held-out episodes or from a verdict may reach a model or a program that it runs.

        Whatever a model wrote, and any program of the user's, runs only in a sandbox: see `session.SandboxedProposer`.
        Every model call goes through `ProposerResources.gateway` in the role "proposer". An iteration keeps to
        `timeout` and to the budget's deadline.

    Errors
        `open` and `check_harnesses` raise `UserError`, which stops the command before anything is spent. `propose` does
        not raise for a failure on the way. It returns the failure in `ProposerResult.failure`, with whatever it had
        made by then, and the type of that error decides what follows:

        - `HarnessError`: the proposer misbehaved. Its proposals are still evaluated, and the search goes on.
        - `BudgetExhaustedError`: its proposals are still evaluated, and no further iteration starts.
        - `InfrastructureError`: an outage. The command stops, and the same command resumes this iteration.
        - `UserError`: the settings are wrong, and the command stops.

        A proposal that is plainly invalid is no failure. It is returned with its `problem`, and costs only itself.

    Identity
        A proposer is no part of a study, so changing it keeps all scores. Its kind's name is stored as the origin of
        its candidates. An iteration that is run again has the same `Workspace.scope`. With that as its caller's scope,
        it gets the replies that it has already paid for.

    Concurrency and cancellation
        If `can_run_in_parallel` is set, several iterations may run at once on one object, so keep an iteration's state
        local to it. `propose` must not block the event loop for long, and may be cancelled at any time.

    Clean-up
        A proposer is never closed. `propose` frees its sandbox and its scratch files however it ends.
    """

    @abstractmethod
    def open(self, context: "ProposerContext") -> "ProposerFactory":
        """Check and load what the proposer needs, before any sandbox or model is started.

        Return the function that makes the proposer once those are running. `doctor` opens it and never calls that.
        """

    def check_harnesses(self, harnesses: Iterable[Tree], context: "ProposerContext") -> None:
        """Raise UserError if the proposer could make nothing of these: the seeds and the evaluated candidates."""

    def describe_tools(self) -> str:
        """Return the part of the brief that says how to reach smoke runs and SQL, if the proposer has to be told."""
        return ""

    def settings_with_all_keys(self) -> dict[str, Json]:
        """Return the table with a default for each key that every proposer and model once had.

        Plug-ins are given it, and cache keys are made from it, so those keys must stay.
        """
        settings: dict[str, Json] = {"command": [], "files": [], **self.model_dump()}
        if self.model is not None:
            settings["model"] = {"base_url": None, "api_key_env": None, **settings["model"]}
        return settings


class Proposer(Protocol):
    """Writes new harnesses."""

    async def propose(self, workspace: "Workspace") -> "ProposerResult | None":
        """Run one iteration. Return None if there is nothing left to propose, which ends the search."""


@dataclass(frozen=True)
class ProposerContext:
    """What a proposer is opened with. `private` lists the task's paths, which no proposer may be given."""

    project: Path
    private: Sequence[Path]
    harness: HarnessConfig
    sandbox: SandboxConfig
    random_seed: int
    emit: Listener


@dataclass(frozen=True)
class ProposerResources:
    """The running parts of a search that a proposer may use. They are for its trusted code on the host."""

    archive: "Archive"
    data: "TaskData"
    """The task's episodes. Only those of train and search may reach the proposer."""
    runtime: "Runtime"
    """What smoke runs need."""
    database: "SearchDatabase"
    gateway: "Gateway | None"
    """The gateway to [proposer.model], if the proposer has a model."""

    @property
    def budget(self) -> "Budget":
        return self.runtime.budget

    @property
    def sandbox(self) -> "Sandbox":
        return self.runtime.sandbox


ProposerFactory = Callable[[ProposerResources], Proposer]


@dataclass(frozen=True)
class Workspace:
    """What one iteration reads."""

    iteration: int
    brief: str
    archive: Path
    """The folder with the search side of the archive. It may only be read."""
    notes: Tree
    """What earlier iterations left for this one."""
    wanted: int
    """How many proposals are asked for."""
    sign: int
    """1 if a higher score is better, and -1 if a lower one is."""
    scope: str = ""
    """The scope of the iteration's cached replies. An iteration with the same scope resumes this one."""


@dataclass(frozen=True)
class Proposal:
    """A whole harness, or the editable part of a large one, which the search completes from its first parent.

    `problem` says why it is invalid, if that is plain without running it. `fixes` names the episodes that it is
    predicted to fix.
    """

    name: str
    tree: Tree
    parents: list[str] = field(default_factory=list)
    hypothesis: str = ""
    problem: str = ""
    fixes: list[str] = field(default_factory=list)


@dataclass
class ProposerResult:
    """What an iteration left, also if it failed on the way."""

    proposals: list[Proposal] = field(default_factory=list)
    notes: Tree | None = None
    """The notes for the next iteration, or None to leave them as they were."""
    files_read: list[str] = field(default_factory=list)
    smoke_episodes: SmokeEpisodes = field(default_factory=SmokeEpisodes)
    failure: MetaharnessError | None = None
    disturbed: bool = False
    """Whether its sandbox was lost, or much of its time went on waiting. A failure may then not be its own fault."""


def read_proposal(name: str, files: Tree, problem: str = "", *, needs_class: bool) -> Proposal:
    """Make a proposal from a folder's files. `problem` is a fault that was found while reading them.

    The manifest is taken out of the files, so that a new hypothesis alone does not make a new harness.
    `needs_class` is true if the harness is a Python class in harness.py, and false if it is a command.
    """
    tree = {path: file for path, file in own_files(files).items() if _belongs_to_harness(path)}
    if isinstance(files, LargeTree):
        tree = LargeTree(files.fixed, tree)
    problem = problem or _missing_files(tree, needs_class)
    manifest_file = own_files(files).get(MANIFEST)
    try:
        manifest = read_manifest(manifest_file.data) if manifest_file else Manifest()
    except ValueError as error:
        return Proposal(name, tree, problem=problem or str(error))
    return Proposal(name, tree, manifest.parents, manifest.hypothesis, problem, manifest.fixes)


def _belongs_to_harness(path: str) -> bool:
    return path != MANIFEST and not any(is_always_excluded(part) for part in path.split("/"))


def _missing_files(tree: Tree, needs_class: bool) -> str:
    if needs_class and "harness.py" not in tree:
        return "has no harness.py, so it is not a complete harness folder"
    if not tree:
        return "has no files, so it is not a complete harness folder"
    return ""
