"""Turns a harness that was handed in into a candidate. Nothing is run here."""

import logging
from collections.abc import Mapping

from metaharness.archive.candidates import add_candidate
from metaharness.archive.evidence import publish_evidence
from metaharness.archive.findings import memorisation_of
from metaharness.archive.lineage import lineage_of
from metaharness.archive.lookup import find_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.core.events import CandidateEvaluated, Listener, Notice
from metaharness.core.harness.seeds import edit_scope_violation, sync_linked_copies
from metaharness.core.records import Candidate, CandidateState, Draft, Origin
from metaharness.evaluation.audit.auditor import CandidateAuditor
from metaharness.proposers.base import Proposal
from metaharness.proposers.parents import resolve_parents, with_fixed_part

logger = logging.getLogger(__name__)

UNFINISHED = ("pending", "raced_out")  # `submit` and `reevaluate` run the rest of such a candidate's episodes


class Intake:
    """Stores proposals as drafts, and admits drafts as candidates.

    `editable` are the patterns of the files that a proposal may change, or None for all. `seed_links` has, for each
    seed's folder, the symbolic links in that folder with their targets.
    """

    def __init__(
        self,
        archive: Archive,
        auditor: CandidateAuditor,
        editable: list[str] | None,
        seed_links: Mapping[str, dict[str, str]],
        emit: Listener,
    ) -> None:
        self._archive = archive
        self._auditor = auditor
        self._editable = editable
        self._seed_links = seed_links
        self._emit = emit

    def store_draft(self, proposal: Proposal, origin: Origin) -> Draft:
        """Store a proposal's files in git, and return the draft that refers to them."""
        archive = self._archive
        parents = resolve_parents(archive, proposal.parents)
        proposal = with_fixed_part(archive, proposal)
        first_parent = archive.candidates[parents[0]]
        files = sync_linked_copies(proposal.tree, archive.source(first_parent), self._links_of(first_parent))
        tree = archive.repository.store(files)
        archive.repository.set_ref(f"drafts/{tree}", tree)  # so that `git gc` keeps a draft that has no commit yet
        return Draft(
            name=proposal.name,
            tree=tree,
            origin=origin,
            parents=parents,
            hypothesis=proposal.hypothesis,
            problem=proposal.problem,
            fixes=proposal.fixes,
        )

    def admit(self, draft: Draft, iteration: int | None = None, *, seed_folder: str = "") -> Candidate:
        """Make a candidate of a draft. It is pending, unless it is already plain that it is invalid or a duplicate."""
        status, reason = self._initial_status(draft)
        candidate = add_candidate(self._archive, draft, status, reason, iteration, seed_folder)
        logger.info("Admitted candidate %s as %s", candidate.id, status)
        if status == "pending":  # it is audited and announced once it has run
            publish_evidence(self._archive, candidate)
        else:
            self._auditor.audit(candidate)
            publish_evidence(self._archive, candidate)
            announce(self._archive, candidate, self._emit)
        return candidate

    def edit_scope_violation(self, tree: str) -> str | None:
        """Return how the files in `tree` go beyond what `editable` allows, or None if they do not.

        It is enough to be within bounds of any seed of this study, as the user's own files may have moved on since.
        """
        if self._editable is None:
            return None
        archive = self._archive
        former_seeds = [candidate for candidate in archive.in_study() if candidate.origin == "seed"]
        seeds = [find_candidate(archive, "seed"), *archive.seeds, *former_seeds]
        source = archive.repository.load(tree)
        violations = [
            edit_scope_violation(self._editable, archive.source(seed), source, self._links_of(seed)) for seed in seeds
        ]
        return violations[0] if all(violations) else None

    def _initial_status(self, draft: Draft) -> tuple[CandidateState, str]:
        if draft.problem:
            return "invalid", draft.problem
        violation = None if draft.origin == "seed" else self.edit_scope_violation(draft.tree)
        if violation:
            return "invalid", violation
        if original := find_duplicate(self._archive, draft.tree):
            return "duplicate", f"has the same files as {original.id} ({original.name})"
        return "pending", ""

    def _links_of(self, candidate: Candidate) -> dict[str, str]:
        """Return the links in the folder of the seed that a candidate descends from, or else in the first seed's."""
        folder = seed_folder_of(self._archive, candidate)
        if folder in self._seed_links:
            return self._seed_links[folder]
        return next(iter(self._seed_links.values()), {})


def seed_folder_of(archive: Archive, candidate: Candidate) -> str:
    """Return the folder of the seed that a candidate descends from. It is empty in a project with one seed."""
    for ancestor in lineage_of(archive, candidate):
        if ancestor.origin == "seed":
            return ancestor.folder
    return ""


def find_duplicate(archive: Archive, tree: str) -> Candidate | None:
    """Return the candidate of this study that has exactly these files, and that has been or will be run."""
    for candidate in archive.in_study("pending", "evaluated", "invalid", "raced_out"):
        if candidate.tree != tree:
            continue
        was_never_run = archive.status(candidate) == "invalid" and not archive.totals(candidate).failed
        if not was_never_run:
            return candidate
    return None


def announce(archive: Archive, candidate: Candidate, emit: Listener) -> None:
    """Tell the listener what has become of a candidate."""
    status = archive.status_record(candidate)
    assert status is not None
    is_evaluated = status.status == "evaluated"
    best = best_candidate(archive)
    totals = archive.totals(candidate) if is_evaluated else None
    best_score = archive.totals(best).score if best else None
    emit(CandidateEvaluated(candidate, status, totals, best_score))

    memorised = memorisation_of(archive, candidate) if is_evaluated else None
    if memorised:
        emit(Notice(f"{candidate.id} {candidate.name} has memorised episodes: {memorised}."))
