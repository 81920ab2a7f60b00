"""What `metaharness promote` may do. It chooses among what held-out has proven, and proves nothing itself."""

from typing import Literal

from metaharness.archive.store import Archive
from metaharness.errors import UserError
from metaharness.promotion.heldout import incumbent
from metaharness.records import Activation, Candidate

_How = Literal["approval", "override", "rollback", "rebased"]


def _activate(archive: Archive, stack: list[str], how: _How, reason: str = "") -> Activation:
    finished = max((look.number for look in archive.all_looks.values() if look.verdicts), default=0)
    record = Activation(study=archive.study.id, after_look=finished, stack=stack, how=how, reason=reason)
    archive.add_activation(record)
    return record


def replace_incumbent(archive: Archive, promoted: Candidate, successor: Candidate) -> Activation:
    """`successor` has the promoted candidate's changes, on the latest seed."""
    return _activate(archive, [successor.id if name == promoted.id else name for name in archive.promotions], "rebased")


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
    looks = archive.all_looks.values() if candidate == archive.waiting else archive.looks
    verdicts = [(look, v) for look in looks for v in look.verdicts if v.candidate == candidate.id]
    usable = [
        (look, verdict)
        for look, verdict in verdicts
        if look.incumbent == archive.studies[look.study].seed or archive.proof(archive.candidates[look.incumbent])
    ]
    fix = f"`metaharness heldout {candidate.id}` tests it. Nothing overrides a verdict."
    if not usable:
        raise UserError(f"{candidate.name} has no held-out verdict against the incumbent", fix)
    look, verdict = usable[-1]
    if verdict.verdict != "promoted" and not verdict.blocked:
        raise UserError(
            f"{candidate.name} is {verdict.verdict}: {verdict.reason or 'it is not shown to be better'}", fix
        )
    if (archive.study.id, candidate.id) not in archive.audits:
        raise UserError(f"{candidate.name} has not been audited", "`metaharness heldout` does that.")
    memorised = archive.memorised(candidate)
    if memorised and not (override or "").strip():
        fix = f'If that is harmless: metaharness promote {candidate.id} --override "why". It is recorded.'
        raise UserError(f"{candidate.name} has memorised episodes: {memorised}", fix)
    below = stack[: stack.index(look.incumbent) + 1] if look.incumbent in stack else []  # a runner-up replaces
    return _activate(archive, [*below, candidate.id], "override" if memorised else "approval", (override or "").strip())
