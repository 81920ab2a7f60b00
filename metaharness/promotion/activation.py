"""What `metaharness promote` may do. It chooses among what held-out has proven, and proves nothing itself."""

from typing import Literal

from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.records import Activation, Candidate, Look, Rebase
from metaharness.promotion.heldout import incumbent

_How = Literal["approval", "override", "rollback", "rebased"]


def _activate(archive: Archive, stack: list[str], how: _How, reason: str = "") -> Activation:
    finished = max((look.number for look in archive.all_looks.values() if look.verdicts), default=0)
    record = Activation(study=archive.study.id, after_look=finished, stack=stack, how=how, reason=reason)
    archive.add_activation(record)
    return record


def replace_incumbent(archive: Archive, promoted: Candidate, successor: Candidate) -> Activation:
    """`successor` has the promoted candidate's files, or its changes on the latest seed."""
    return _activate(archive, [successor.id if name == promoted.id else name for name in archive.promotions], "rebased")


def was_rolled_back(archive: Archive, candidate: Candidate) -> bool:
    """Whether the user has rolled back since it was last the incumbent. That holds in any later study."""
    rollbacks = [record for record in archive.activations if record.how == "rollback"]
    proof = archive.proof(candidate) if rollbacks else None
    if proof is None:
        return False
    earlier = [record for record in archive.activations if candidate.id in record.stack]
    if not earlier and proof.verdict.candidate != candidate.id:  # it has never been the incumbent
        return False
    since = max([proof.look.at, *(record.at for record in earlier)])
    return any(record.at > since for record in rollbacks)


def roll_back(archive: Archive) -> Activation:
    if not archive.promotions:
        raise UserError("nothing is promoted, so there is nothing to roll back", "The seed is the incumbent.")
    return _activate(archive, archive.promotions[:-1], "rollback")


def promote(archive: Archive, candidate: Candidate | None, override: str | None) -> Activation:
    candidate, stack = candidate or archive.waiting, archive.promotions
    if candidate is None:
        raise UserError(
            "no candidate is waiting", "`metaharness report` shows the verdicts. Name one, or use --rollback."
        )
    if candidate == incumbent(archive):
        raise UserError(f"{candidate.name} is the incumbent already")
    if candidate.id in stack or candidate == archive.seed:
        return _activate(archive, stack[: stack.index(candidate.id) + 1] if candidate.id in stack else [], "rollback")
    promoted, reason = archive.promoted, (override or "").strip()
    if promoted and _is_earlier_form(archive, candidate, promoted):
        return _activate(archive, [*stack[: stack.index(promoted.id)], candidate.id], "rollback")
    if promoted and (merge := _as_merge(archive, candidate, promoted)):
        _refuse_memorising(archive, candidate, reason)
        archive.record(merge)
        below = stack[: stack.index(promoted.id)]
    else:
        look = _winning_look(archive, candidate)
        _refuse_memorising(archive, candidate, reason)
        below = stack[: stack.index(look.incumbent) + 1] if look.incumbent in stack else []  # a runner-up replaces
    return _activate(
        archive, [*below, candidate.id], "override" if archive.memorised(candidate) else "approval", reason
    )


def _is_earlier_form(archive: Archive, candidate: Candidate, promoted: Candidate) -> bool:
    return any(rebase.candidate == candidate.id and rebase.result == promoted.id for rebase in archive.rebases.values())


def _as_merge(archive: Archive, candidate: Candidate, promoted: Candidate) -> Rebase | None:
    """The record that it is the incumbent on the latest seed: by our merge or, after a conflict, by the user's own."""
    rebase = archive.rebase_of(promoted)
    if rebase is None or archive.status(candidate) != "evaluated":
        return None
    is_by_hand = (
        rebase.result is None and candidate.origin == "submit" and {*candidate.parents} == {promoted.id, rebase.onto}
    )
    return rebase.model_copy(update={"result": candidate.id}) if is_by_hand or rebase.result == candidate.id else None


def _winning_look(archive: Archive, candidate: Candidate) -> Look:
    looks = archive.all_looks.values() if candidate == archive.waiting else archive.looks
    usable = [
        (look, verdict)
        for look in looks
        for verdict in look.verdicts
        if verdict.candidate == candidate.id
        and (look.incumbent in archive.former_seeds or archive.proof(archive.candidates[look.incumbent]))
    ]
    fix = f"`metaharness heldout {candidate.id}` tests it. Nothing overrides a verdict."
    if not usable:
        raise UserError(f"{candidate.name} has no held-out verdict against the incumbent", fix)
    look, verdict = usable[-1]
    if verdict.verdict != "promoted" and not verdict.blocked:
        raise UserError(
            f"{candidate.name} is {verdict.verdict}: {verdict.reason or 'it is not shown to be better'}", fix
        )
    holder = incumbent(archive)
    has_met = look.study == archive.study.id and holder.id in look.totals
    if (
        candidate == archive.waiting
        and not has_met
        and archive.rank_score(archive.totals(candidate)) < archive.rank_score(archive.totals(holder))
    ):
        raise UserError(f"{candidate.name} won before a change, and is now behind {holder.name} on search", fix)
    return look


def _refuse_memorising(archive: Archive, candidate: Candidate, override: str) -> None:
    if (archive.study.id, candidate.id) not in archive.audits:
        raise UserError(f"{candidate.name} has not been audited", "`metaharness heldout` does that.")
    memorised = archive.memorised(candidate)
    if memorised and not override:
        fix = f'If that is harmless: metaharness promote {candidate.id} --override "why". It is recorded.'
        raise UserError(f"{candidate.name} has memorised episodes: {memorised}", fix)
