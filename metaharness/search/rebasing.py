"""Applies a candidate's changes to the user's latest seed, as git's three-way merge does."""

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Draft, Rebase
from metaharness.evaluation.bench import Bench
from metaharness.search.intake import twin_of


def _base_of(archive: Archive, candidate: Candidate, seed: Candidate) -> Candidate | None:
    """The seed to which the candidate's changes were made.

    A candidate that the user has copied over their seed is a base from then on, unless they go back to an older seed.
    """
    order = list(archive.candidates)
    for ancestor in archive.lineage(candidate):
        was_adopted = ancestor.id in archive.former_seeds and order.index(ancestor.id) <= order.index(seed.id)
        if ancestor.origin == "seed" or was_adopted:
            return ancestor
        if ancestor.base:
            return archive.candidates[ancestor.base]
    return None


def _folder_of(archive: Archive, candidate: Candidate) -> str:
    return next((ancestor.folder for ancestor in archive.lineage(candidate) if ancestor.origin == "seed"), "")


def rebase(bench: Bench, candidate: Candidate) -> Rebase | None:
    """Nothing, if the candidate is built on a present seed. A new result is enrolled, and is still to be scored."""
    archive = bench.archive
    successors = [seed for seed in archive.seeds if _folder_of(archive, seed) == _folder_of(archive, candidate)]
    if len(successors) != 1 or candidate in archive.seeds:
        return None
    seed = successors[0]
    base = _base_of(archive, candidate, seed)
    if base is None or base.tree == seed.tree:
        return None
    if (candidate.id, seed.id) not in archive.rebases:
        tree, conflicts = archive.repository.merge(base.tree, seed.tree, candidate.tree)
        result = None if tree is None else _candidate_for(archive, tree, candidate, seed).id
        archive.record(Rebase(candidate=candidate.id, onto=seed.id, result=result, conflicts=conflicts))
    return archive.rebases[candidate.id, seed.id]


def _candidate_for(archive: Archive, tree: str, original: Candidate, seed: Candidate) -> Candidate:
    same = next((known for known in (seed, original) if known.tree == tree), None) or twin_of(archive, tree)
    same = same or next((known for known in archive.candidates.values() if known.base and known.tree == tree), None)
    if same:
        return same
    first = original
    while first.base:
        first = archive.candidates[first.parents[0]]
    draft = Draft(
        name=f"{first.name[:45]}-on-{seed.id}",
        tree=tree,
        origin=original.origin,
        parents=[original.id, seed.id],
        hypothesis=original.hypothesis,
    )
    made = archive.add_candidate(draft, "pending", "", None, base=seed.id)
    publish_evidence(archive, made)
    return made
