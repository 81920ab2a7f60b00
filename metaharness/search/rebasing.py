"""Applies a candidate's changes to the user's latest seed, with git's three-way merge."""

import logging

from metaharness.archive.candidates import add_candidate
from metaharness.archive.evidence import publish_evidence
from metaharness.archive.lineage import lineage_of
from metaharness.archive.store import Archive
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Candidate, Draft, Rebase
from metaharness.core.text import show_names
from metaharness.search.intake import find_duplicate, seed_folder_of

logger = logging.getLogger(__name__)

_LONGEST_NAME_PREFIX = 45  # leaves room for "-on-" and the seed's id in a candidate's name


def on_latest_seed(archive: Archive, candidate: Candidate, emit: Listener) -> Candidate:
    """Return the candidate with its changes applied to the latest seed. A new candidate is left pending.

    The candidate itself is returned if it is already built on that seed, or if the changes conflict.
    """
    rebase = _rebase(archive, candidate)
    if rebase is None:
        return candidate
    if rebase.result is None:
        emit(
            Notice(
                f"{candidate.name} is stranded on an earlier seed: its changes conflict with yours in "
                f"{show_names(rebase.conflicts)}. Merge them by hand, run `metaharness submit DIR --parent "
                f"{candidate.id} --parent seed`, and then run `metaharness promote` or `metaharness heldout` on the "
                "result."
            )
        )
        return candidate
    result = archive.candidates[rebase.result]
    return find_duplicate(archive, result.tree) or result


def _rebase(archive: Archive, candidate: Candidate) -> Rebase | None:
    """Merge, unless that has been done before, and return the record. Return None if there is nothing to merge."""
    folder = seed_folder_of(archive, candidate)
    seeds = [seed for seed in archive.seeds if seed_folder_of(archive, seed) == folder]
    if len(seeds) != 1 or candidate in archive.seeds:
        return None
    seed = seeds[0]
    base = _merge_base(archive, candidate, seed)
    if base is None or base.tree == seed.tree:
        return None

    if (candidate.id, seed.id) not in archive.rebases:
        tree, conflicts = archive.repository.merge(base.tree, seed.tree, candidate.tree)
        result = None if tree is None else _candidate_with_files(archive, tree, candidate, seed).id
        archive.record(Rebase(candidate=candidate.id, onto=seed.id, result=result, conflicts=conflicts))
        logger.info("Rebased %s onto %s, with %d conflicts", candidate.id, seed.id, len(conflicts))
    return archive.rebases[candidate.id, seed.id]


def _merge_base(archive: Archive, candidate: Candidate, seed: Candidate) -> Candidate | None:
    """Return the seed to which the candidate's changes were made.

    A candidate that the user has copied over their seed is a base from then on, unless they go back to an older seed.
    """
    order = list(archive.candidates)
    for ancestor in lineage_of(archive, candidate):
        was_adopted = ancestor.id in archive.former_seeds and order.index(ancestor.id) <= order.index(seed.id)
        if ancestor.origin == "seed" or was_adopted:
            return ancestor
        if ancestor.base:
            return archive.candidates[ancestor.base]
    return None


def _candidate_with_files(archive: Archive, tree: str, original: Candidate, seed: Candidate) -> Candidate:
    """Return the candidate that has the merged files, and add one if there is none."""
    for candidate in (seed, original):
        if candidate.tree == tree:
            return candidate
    if duplicate := find_duplicate(archive, tree):
        return duplicate
    for candidate in archive.candidates.values():
        if candidate.base and candidate.tree == tree:  # the same merge was made in another study
            return candidate

    first_form = original
    while first_form.base:
        first_form = archive.candidates[first_form.parents[0]]
    draft = Draft(
        name=f"{first_form.name[:_LONGEST_NAME_PREFIX]}-on-{seed.id}",
        tree=tree,
        origin=original.origin,
        parents=[original.id, seed.id],
        hypothesis=original.hypothesis,
    )
    rebased = add_candidate(archive, draft, "pending", "", None, base=seed.id)
    publish_evidence(archive, rebased)
    return rebased
