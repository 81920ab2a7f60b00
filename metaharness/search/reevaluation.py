"""Brings candidates up to date: into this study, where they are scored anew, and onto the user's latest seed."""

from collections.abc import Sequence

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.core.events import Notice
from metaharness.core.records import Candidate
from metaharness.core.seed import some
from metaharness.evaluation.bench import Bench
from metaharness.search.frontier import frontier
from metaharness.search.intake import UNFINISHED, judge, trespass, twin_of
from metaharness.search.rebasing import rebase


def worth_carrying(archive: Archive, objectives: Sequence[str], *, everything: bool) -> list[Candidate]:
    """The frontier of this study, and of each other one back to the latest that made a candidate of its own.

    A study that has scored only what was carried into it does not hide the one before.
    """
    chosen: dict[str, Candidate] = {}
    first_study = {name: study for study, name in reversed(archive.standings)}
    for study in reversed(archive.studies.values()):
        view = archive.within(study)
        scored = [candidate for candidate in view.in_study("evaluated") if candidate.origin != "seed"]
        wanted = scored if everything else frontier(view, objectives, scored)
        chosen |= {candidate.id: candidate for candidate in wanted}
        has_own = any(first_study[candidate.id] == study.id and not candidate.base for candidate in scored)
        if has_own and study.id != archive.study.id:
            break
    return list(chosen.values())


def add_to_study(archive: Archive, candidate: Candidate) -> None:
    """It keeps its id and its parents."""
    if archive.status(candidate) is None:
        archive.catch_up(candidate)
        publish_evidence(archive, candidate)


def on_latest_seed(bench: Bench, candidate: Candidate) -> Candidate:
    """The candidate with its changes applied to the latest seed or, after a conflict, as it is."""
    rebased = rebase(bench, candidate)
    if rebased is None:
        return candidate
    if rebased.result is None:
        bench.emit(
            Notice(
                f"{candidate.name} is stranded on an earlier seed: its changes conflict with yours in "
                f"{some(rebased.conflicts)}. Merge them by hand, run `metaharness submit DIR --parent {candidate.id} "
                "--parent seed`, and then `metaharness promote` or `metaharness heldout` on the result."
            )
        )
        return candidate
    result = bench.archive.candidates[rebased.result]
    return twin_of(bench.archive, result.tree) or result


async def carry(bench: Bench, candidates: Sequence[Candidate]) -> None:
    """All are enrolled first, so that a search finishes what the budget does not."""
    archive, carried = bench.archive, []
    for original in candidates:
        candidate = on_latest_seed(bench, original)
        if candidate != original:
            bench.emit(Notice(f"With its changes applied to the latest seed, {original.name} is {candidate.name}."))
        if archive.status(candidate) is not None:
            carried.append(candidate)
        elif twin := twin_of(archive, candidate.tree):
            bench.emit(Notice(f"{candidate.name} has the same files as {twin.id} ({twin.name}), which is scored here."))
        elif problem := trespass(bench, candidate.tree):
            bench.emit(Notice(f"{candidate.name} is left out, as it {problem}."))
        else:
            add_to_study(archive, candidate)
            carried.append(candidate)
    for candidate in carried:
        if archive.status(candidate) in UNFINISHED:
            await judge(bench, candidate)
