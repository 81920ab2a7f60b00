"""What is promoted, what waits and what proves it, worked out from the looks and the activations on record."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from metaharness.core.records import Activation, Candidate, Look, Rebase, Verdict


@dataclass(frozen=True)
class Proof:
    """The verdict is about the candidate in question, or about an earlier form of it."""

    look: Look
    verdict: Verdict


def stack_of(study: str, looks: Iterable[Look], activations: Sequence[Activation]) -> list[str] | None:
    """What is promoted in a study, on top of what it replaced. None if the study has no record of either."""
    last = next((record for record in reversed(activations) if record.study == study), None)
    since = [look for look in looks if look.study == study and look.number > (last.after_look if last else 0)]
    winners = [look.winner for look in since if look.winner and not look.waits]
    if last:
        return [*last.stack, *winners]
    return winners or None


def waiting_winner(looks: Sequence[Look], activations: Iterable[Activation]) -> str | None:
    """The latest winner of any study, if it waits for the user's word."""
    answers = [record for record in activations if record.how not in ("carried", "rebased")]
    answered = max((record.after_look for record in answers), default=0)
    last = next((look for look in reversed(looks) if look.winner), None)
    return last.winner if last and last.waits and last.number > answered else None


def proof_of(
    name: str, looks: Sequence[Look], candidates: Mapping[str, Candidate], rebases: Collection[Rebase]
) -> Proof | None:
    """The latest verdict that proves a candidate, or else one with the same files or whose changes it took over."""
    proofs = {
        verdict.candidate: Proof(look, verdict)
        for look in looks
        for verdict in look.verdicts
        if verdict.verdict == "promoted" or verdict.blocked
    }
    forms = [name]
    for form in forms:  # which grows
        if form in proofs:
            return proofs[form]
        earlier = [rebase.candidate for rebase in rebases if rebase.result == form]
        earlier += [other.id for other in candidates.values() if other.tree == candidates[form].tree]
        forms += [other for other in dict.fromkeys(earlier) if other not in forms]
    return None
