"""The proposer seam."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from metaharness.core.errors import MetaharnessError
from metaharness.core.parsing import parse_toml
from metaharness.core.trees import Tree, is_left_out

MANIFEST = "proposal.toml"


@dataclass(frozen=True)
class Workspace:
    """`archive` is the search side's own folder, which may only be read. `wanted` proposals are asked for.

    A score times `sign` is higher when it is better. An iteration with the same `scope` resumes this one.
    """

    iteration: int
    brief: str
    archive: Path
    notes: Tree
    wanted: int
    sign: int
    scope: str = ""


@dataclass(frozen=True)
class Proposal:
    """`problem` says why it is invalid, where that is plain without running it."""

    name: str
    tree: Tree
    parents: list[str] = field(default_factory=list)
    hypothesis: str = ""
    problem: str = ""


@dataclass
class ProposerResult:
    """What an iteration left, also if it failed on the way. `notes` is None if they are unchanged.

    It was `disturbed` if its sandbox was lost, or much of its time went on waiting for the provider.
    """

    proposals: list[Proposal] = field(default_factory=list)
    notes: Tree | None = None
    files_read: list[str] = field(default_factory=list)
    failure: MetaharnessError | None = None
    disturbed: bool = False


class Proposer(Protocol):
    async def propose(self, workspace: Workspace) -> ProposerResult | None:
        """None if there is nothing left to propose."""


def read_proposal(name: str, files: Tree, problem: str = "", *, needs_class: bool) -> Proposal:
    """The manifest is taken out of the files, so that a new hypothesis alone makes no new harness."""
    tree = {
        path: file for path, file in files.items() if path != MANIFEST and not any(map(is_left_out, path.split("/")))
    }
    if not tree or (needs_class and "harness.py" not in tree):
        problem = (
            problem or f"has no {'harness.py' if needs_class else 'files'}; a proposal is a complete harness folder"
        )
    try:
        manifest = parse_toml(files[MANIFEST].data) if MANIFEST in files else {}
    except ValueError as error:
        return Proposal(name, tree, problem=problem or f"{MANIFEST} is not valid TOML: {str(error)[:300]}")
    parents, hypothesis = manifest.get("parents", manifest.get("parent", [])), manifest.get("hypothesis", "")
    parents = [parents] if isinstance(parents, str) else parents
    if not isinstance(parents, list) or not all(isinstance(text, str) for text in (*parents, hypothesis)):
        return Proposal(name, tree, problem=problem or f'{MANIFEST} takes parents = ["id"] and hypothesis = "text"')
    hypothesis = hypothesis.replace("\0", "").strip()[:4000]
    return Proposal(name, tree, parents[:20], hypothesis, problem)
