"""Adds candidates to the archive, and gives them their ids and names."""

import logging
import re
from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, CandidateState, CandidateStatus, Draft, StatusCause

logger = logging.getLogger(__name__)

_RESERVED_NAMES = ("seed", "best", "promoted")
_CANDIDATE_ID = re.compile(r"c\d{3,}")
_MAX_NAME_LENGTH = 60


def add_candidate(
    archive: Archive,
    draft: Draft,
    status: CandidateState,
    reason: str,
    iteration: int | None,
    folder: str = "",
    base: str = "",
) -> Candidate:
    """Commit a draft to git, and record it as a new candidate of the current study.

    `iteration` is the proposer run that made it, if one did. `folder` and `base` are as in `Candidate`.
    A new seed takes over the name of the earlier seed from the same folder, which is renamed after its id.
    """
    candidate_id = f"c{len(archive.candidates):03}"
    earlier_seeds = []
    if draft.origin == "seed":
        seeds = [other for other in archive.candidates.values() if other.origin == "seed"]
        earlier_seeds = [seed for seed in seeds if seed.folder == folder]
    is_only_seed = draft.origin == "seed" and not folder
    name = "seed" if is_only_seed else _unused_name(archive, draft.name, may_take_from=earlier_seeds)

    message = f"{candidate_id} {name}\n\n{draft.hypothesis}".strip() + "\n"
    parent_commits = [archive.candidates[parent].commit_sha for parent in draft.parents]
    commit_sha = archive.repository.commit(draft.tree, parent_commits, message)
    archive.repository.set_ref(f"heads/candidate/{candidate_id}", commit_sha)

    candidate = Candidate(
        id=candidate_id,
        name=name,
        tree=draft.tree,
        commit_sha=commit_sha,
        origin=draft.origin,
        parents=draft.parents,
        hypothesis=draft.hypothesis,
        iteration=iteration,
        folder=folder,
        base=base,
        fixes=draft.fixes,
    )
    cause: StatusCause | None = "not_admitted" if status == "invalid" else None
    first_status = CandidateStatus(
        study=archive.study.id, candidate=candidate_id, status=status, cause=cause, reason=reason
    )
    renamed = [seed.model_copy(update={"name": f"{name}-{seed.id}"}) for seed in earlier_seeds if seed.name == name]
    # The candidate goes last. If a crash tears its line, the next command simply admits the draft again.
    archive.record(*renamed, first_status, candidate)
    logger.info("Added candidate %s as %s", candidate_id, status)
    return candidate


def rename_seed(archive: Archive, seed: Candidate, name: str, folder: str) -> Candidate:
    """Give a seed a new name and folder, as is needed when the only seed becomes one of several."""
    renamed = seed.model_copy(update={"name": _unused_name(archive, name), "folder": folder})
    archive.record(renamed)
    return renamed


def mark_catching_up(archive: Archive, candidate: Candidate) -> None:
    """Mark a candidate that had a score before the project changed, so that it is run in full and not raced."""
    status = CandidateStatus(
        study=archive.study.id,
        candidate=candidate.id,
        status="pending",
        cause="catching_up",
        reason="had a score before a change, and is to be run in full",
    )
    archive.record(status)


def count_proposed(archive: Archive) -> int:
    """Return how many candidates proposers have made in all studies, including the invalid ones."""
    return sum(candidate.iteration is not None for candidate in archive.candidates.values())


def _unused_name(archive: Archive, wanted: str, may_take_from: Sequence[Candidate] = ()) -> str:
    """Return a name close to `wanted` that cannot be mistaken for another candidate's name or for an id."""
    stem = re.sub(r"[^\w.=+-]+", "-", wanted).strip("-.")[:_MAX_NAME_LENGTH] or "unnamed"
    taken = {candidate.name for candidate in archive.candidates.values() if candidate not in may_take_from}
    taken.update(_RESERVED_NAMES)
    name = stem
    number = 1
    while name in taken or _CANDIDATE_ID.fullmatch(name):
        number += 1
        name = f"{stem}-{number}"
    return name
