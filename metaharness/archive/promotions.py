"""Which candidate is promoted, which one waits for approval, and which verdict proves a candidate.

None of this is stored directly. It follows from two kinds of record. A look is one use of the held-out episodes, and
may have a winner. An activation is any other change to what is promoted, such as an approval or a rollback.

Promotions form a stack. The promoted candidate is on top, and a rollback returns to the one below it.
"""

import logging
from dataclasses import dataclass

from metaharness.archive.store import Archive
from metaharness.core.records import Activation, Candidate, Look, Verdict

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proof:
    """A held-out verdict in favour of a candidate, or of an earlier form of that candidate."""

    look: Look
    verdict: Verdict


def promotion_stack(archive: Archive) -> list[str]:
    """Return the ids of the promoted candidate and of those that it replaced, with the promoted one last."""
    # Before format 5 a study had no record of what it inherited, so the latest study that has a stack decides.
    for study_id in reversed(archive.studies):
        stack = _stack_in_study(archive, study_id)
        if stack is not None:
            return stack
    return []


def _stack_in_study(archive: Archive, study_id: str) -> list[str] | None:
    """Return the stack that one study's own records give, or None if they say nothing about promotion."""
    activations = [activation for activation in archive.activations if activation.study == study_id]
    after_look = activations[-1].after_look if activations else 0
    later_looks = [look for look in archive.all_looks.values() if look.study == study_id and look.number > after_look]
    winners = [look.winner for look in later_looks if look.winner and not look.waits]
    if activations:
        return [*activations[-1].stack, *winners]
    return winners or None


def promoted_candidate(archive: Archive) -> Candidate | None:
    """Return the top of the promotion stack, skipping any candidate that cannot run in the current study."""
    for candidate_id in reversed(promotion_stack(archive)):
        candidate = archive.candidates[candidate_id]
        if archive.status(candidate) != "invalid":
            return candidate
    return None


def waiting_candidate(archive: Archive) -> Candidate | None:
    """Return the latest winner of any study, if it is waiting for the user to run `metaharness promote`."""
    won_looks = [look for look in archive.all_looks.values() if look.winner]
    if not won_looks:
        return None
    latest = won_looks[-1]
    user_decisions = [activation for activation in archive.activations if activation.how not in ("carried", "rebased")]
    is_decided = any(decision.after_look >= latest.number for decision in user_decisions)
    if is_decided or not latest.waits:
        return None
    return archive.candidates.get(latest.winner or "")


def proof_of(archive: Archive, candidate: Candidate) -> Proof | None:
    """Return the latest verdict that proves the candidate, or else one that proves an earlier form of it.

    An earlier form is a candidate with the same files, or one that was rebased to make this one.
    """
    proofs = {}
    for look in archive.all_looks.values():
        for verdict in look.verdicts:
            if verdict.verdict == "promoted" or verdict.blocked:
                proofs[verdict.candidate] = Proof(look, verdict)

    # This is a breadth-first search: `forms` grows while the loop walks it.
    forms = [candidate.id]
    for form in forms:
        if form in proofs:
            return proofs[form]
        tree = archive.candidates[form].tree
        rebased_from = [rebase.candidate for rebase in archive.rebases.values() if rebase.result == form]
        same_files = [other.id for other in archive.candidates.values() if other.tree == tree]
        for earlier in rebased_from + same_files:
            if earlier not in forms:
                forms.append(earlier)
    return None


def add_look(archive: Archive, look: Look) -> None:
    """Record a look, or its verdicts, and move the `promoted` branch to match."""
    archive.record(look)
    logger.info("Recorded look %d with %d verdicts", look.number, len(look.verdicts))
    update_promoted_branch(archive)


def add_activation(archive: Archive, activation: Activation) -> None:
    """Record a change to what is promoted, and move the `promoted` branch to match."""
    archive.record(activation)
    logger.info("The promotion stack is now %s (%s)", activation.stack, activation.how)
    update_promoted_branch(archive)


def inherit_promotions(archive: Archive, study_id: str) -> None:
    """Give the present promotion stack to the study that is about to become current, unless it has that stack."""
    stack = promotion_stack(archive)
    if stack == (_stack_in_study(archive, study_id) or []):
        return
    finished = [look.number for look in archive.all_looks.values() if look.study == study_id and look.verdicts]
    add_activation(archive, Activation(study=study_id, after_look=max(finished, default=0), stack=stack, how="carried"))


def update_promoted_branch(archive: Archive) -> None:
    """Point the git branch `promoted` at the promoted candidate, or delete the branch if there is none."""
    if promoted := promoted_candidate(archive):
        archive.repository.set_ref("heads/promoted", promoted.commit_sha)
    else:
        archive.repository.delete_ref("heads/promoted")
