"""What a sceptic would ask about a report, said before they do."""

from collections.abc import Iterator

from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Look
from metaharness.core.seed import some
from metaharness.promotion.error_budget import allowance_of
from metaharness.report.views import label
from metaharness.sandboxes.base import GUARANTEES
from metaharness.tasks.splits import near_duplicate_notes


def caveats(archive: Archive, looks: list[Look]) -> Iterator[str]:
    """`looks` are the finished ones."""
    study, unsealings = archive.study, archive.unsealings()
    yield from ["Lower scores are better."] * (archive.scale.sign < 0)
    yield from study.caveats
    yield from near_duplicate_notes(study.near_duplicates or {})
    if lacking := [name for name in GUARANTEES if name not in study.enforces]:
        seal = " A harness or a proposer could have read the held-out data." if "files" in lacking else ""
        yield f"The {study.sandbox} sandbox does not confine: {', '.join(lacking)}.{seal}"
    finalists = dict.fromkeys(name for look in looks for name in look.finalists)
    if archive.promoted:
        finalists[archive.promoted.id] = None
    for candidate in map(archive.candidates.__getitem__, finalists):
        yield from _about_finalist(archive, candidate)
        if unsealings and unsealings[0].at < candidate.at:
            yield f"{label(candidate)} was made after held-out was unsealed, so the seal does not cover it."
    seed, promoted = archive.seed, archive.promoted
    if seed and study.seeds:
        yield f"The seed is {label(seed)}, the best on search of {len(study.seeds)} seeds."
        if waiting := [label(other) for other in archive.seeds if archive.status(other) != "evaluated"]:
            yield f"These seeds have no score yet, and may be better: {', '.join(waiting)}."
    if promoted:
        yield from _about_promoted(archive, promoted, looks)
    passed_over = [c for c in archive.in_study("evaluated") if c.id not in finalists and archive.memorised(c)]
    if passed_over:
        yield f"These have memorised episodes: {', '.join(map(label, passed_over[:10]))}. See the `findings` view."
    for record in (record for record in archive.activations if record.study == study.id):
        name = label(archive.candidates[record.stack[-1]]) if record.stack else "the seed"
        if record.how == "override":
            yield f"On {record.at:%Y-%m-%d} the user promoted {name} despite memorising, saying: {record.reason}"
        elif record.how == "rollback":
            yield f"On {record.at:%Y-%m-%d} the user rolled back to {name}."
    if count := sum(len(record.traces) for record in archive.imports):
        yield f"Proposers could read {count} imported transcripts, checked for quoted held-out inputs only."
    if any(record.cause == "leaked" for record in archive.retirements):
        yield "Some held-out episodes were retired as a proposer could read them. Earlier looks may have used them."
    if unsealings:
        yield f"Held-out episodes were unsealed {len(unsealings)} time(s), first on {unsealings[0].at:%Y-%m-%d}."
    yield from _about_look(looks[-1]) if looks else ()
    if archive.looks and not archive.looks[-1].verdicts:
        yield "A look at held-out is unfinished; `metaharness heldout` finishes it."


def _about_promoted(archive: Archive, promoted: Candidate, looks: list[Look]) -> Iterator[str]:
    seed, rebase, proof = archive.seed, archive.rebase_of(promoted), archive.proof(promoted)
    if rebase and rebase.result is None:
        yield f"{label(promoted)} is stranded on an earlier seed: it conflicts with yours in {some(rebase.conflicts)}."
    elif rebase and rebase.result != promoted.id:
        yield f"{label(promoted)} lacks your latest changes. {rebase.result} has them, and has not replaced it."
    met = {archive.candidates[name].tree for look in looks for name in (look.incumbent, *look.finalists)}
    if seed is None or seed.tree in {*met, promoted.tree}:
        return
    risk = f"so {label(promoted)} may be no better than the seed. `metaharness heldout seed` compares them."
    if proof and proof.look.study != archive.study.id:
        yield f"The promotion is from study {proof.look.study}, and the seed has not met held-out in this one, {risk}"
    else:
        yield f"The seed has changed, and the new one ({seed.id}) has not met held-out, {risk}"


def _about_finalist(archive: Archive, candidate: Candidate) -> Iterator[str]:
    if found := archive.findings(candidate, sealed=True):
        yield f"The audit of {label(candidate)} found " + "; ".join(f"{f.kind} ({f.detail})" for f in found[:6]) + "."
    if any(ancestor.origin == "submit" for ancestor in archive.lineage(candidate)):
        how = "was" if candidate.origin == "submit" else "builds on a candidate that was"
        yield f"{label(candidate)} {how} submitted by hand, so the seal could not be enforced for it."


def _about_look(look: Look) -> Iterator[str]:
    if look.reuse:
        yield (
            f"This is look {allowance_of(look).ordinal} on these held-out episodes, and each is stricter. "
            "`metaharness retire` swaps in unused ones."
        )
    if any(verdict.basis == "approximate" for verdict in look.verdicts):
        yield "The scores have no bound, so the test and the intervals are approximate. Skewed scores can fool them."
    if unavailable := sum(totals.unavailable for totals in look.totals.values()):
        yield f"{unavailable} held-out runs were unavailable. Each verdict holds however they would have gone."
