"""Brings candidates from an earlier study into this one, where they are scored anew."""

from collections.abc import Sequence

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.evaluation.bench import Bench
from metaharness.events import Notice
from metaharness.records import Candidate
from metaharness.search.frontier import frontier
from metaharness.search.intake import UNFINISHED, judge, trespass, twin_of


def worth_carrying(archive: Archive, objectives: Sequence[str], *, everything: bool) -> list[Candidate]:
    """What was promoted and the frontier, of the latest other study that has scored more than its seed."""
    for study in reversed(archive.studies.values()):
        view = archive.within(study)
        scored = [candidate for candidate in view.enrolled("evaluated") if candidate.origin != "seed"]
        if study.id != archive.study.id and scored:
            chosen = [view.promoted, *frontier(view, objectives, scored), *scored * everything]
            return list({candidate.id: candidate for candidate in chosen if candidate}.values())
    return []


async def carry(bench: Bench, candidates: Sequence[Candidate]) -> None:
    """Each keeps its id and its parents. All are enrolled first, so that a search finishes what the budget does not."""
    archive = bench.archive
    for candidate in candidates:
        if archive.status(candidate) is not None:
            continue
        if twin := twin_of(archive, candidate.tree):
            bench.emit(Notice(f"{candidate.name} has the same files as {twin.id} ({twin.name}), which is scored here."))
        elif problem := trespass(bench, candidate.tree):
            bench.emit(Notice(f"{candidate.name} is left out, as it {problem}."))
        else:
            archive.catch_up(candidate)
            publish_evidence(archive, candidate)
    for candidate in candidates:
        if archive.status(candidate) in UNFINISHED:
            await judge(bench, candidate)
