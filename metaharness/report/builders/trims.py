"""Builds what `trim`, `show` and the report say about a trim."""

from typing import Literal

from metaharness.archive.store import Archive
from metaharness.core.files.trees import Tree
from metaharness.core.records import Candidate, KeptChange, Trim
from metaharness.report.builders.source_diff import changed_files
from metaharness.report.trim_types import ChangeReport, TrimmedHarness, TrimReport
from metaharness.report.types import FileChange

_MAX_SUMMARY_WORDS = 30
_SHORT_LINE_WORDS = 5


def trim_of(archive: Archive, candidate: Candidate) -> TrimReport | None:
    """Return the latest trim that was made of a candidate, or that made it."""
    related = [trim for trim in archive.trims.values() if candidate.id in (trim.candidate, trim.result)]
    in_study = [trim for trim in related if trim.study == archive.study.id]
    return describe_trim(archive, (in_study or related)[-1]) if related else None


def study_trims(archive: Archive, featured: Candidate | None) -> list[TrimReport]:
    """Return the trim of the `featured` candidate, from whichever study, and then the current study's other trims."""
    own = trim_of(archive, featured) if featured else None
    others = [describe_trim(archive, trim) for trim in archive.trims.values() if trim.study == archive.study.id]
    return [own, *(other for other in others if other != own)] if own else others


def describe_trim(archive: Archive, trim: Trim) -> TrimReport:
    """Return a trim's record with the text of each change, and with the scores of the study that it was made in."""
    view = archive.within(archive.studies[trim.study])
    result = archive.candidates[trim.result] if trim.result else None
    files = archive.source(result) if result else {}
    outcome: Literal["trimmed", "all_kept", "none_kept"] = "trimmed"
    if trim.result is None:
        outcome = "none_kept"
    elif trim.result == trim.candidate:
        outcome = "all_kept"
    return TrimReport(
        outcome=outcome,
        original=_scored(view, archive.candidates[trim.candidate]),
        seed=_scored(view, archive.candidates[trim.seed]),
        result=_scored(view, result) if result else None,
        changes=trim.changes,
        kept=[_describe_change(archive, change, files) for change in trim.kept],
        episodes=trim.episodes,
        combine=trim.combine,
        study=trim.study,
        is_current=trim.study == archive.study.id,
        has_heldout=view.study.has_heldout,
    )


def _scored(archive: Archive, candidate: Candidate) -> TrimmedHarness:
    totals = archive.totals(candidate) if archive.status(candidate) == "evaluated" else None
    return TrimmedHarness(
        id=candidate.id,
        name=candidate.name,
        score=totals.score if totals else None,
        tokens=totals.tokens if totals else None,
    )


def _describe_change(archive: Archive, change: KeptChange, trimmed: Tree) -> ChangeReport:
    without = archive.repository.load(change.tree_without)
    files = changed_files(without, trimmed)
    by_kind = {file.change: file for file in files}
    if by_kind.keys() == {"added", "deleted"}:
        summary = f"renamed from {by_kind['deleted'].path}"
        files.sort(key=lambda file: file.change)
    else:
        summary = _summarise(files[0]) if files else ""
    return ChangeReport(
        paths=[file.path for file in files],
        summary=summary,
        patch="".join(file.patch for file in files),
        effect=change.effect,
    )


def _summarise(file: FileChange) -> str:
    """Quote the lines that a change adds or removes. Of a long line, quote only the words that differ."""
    if file.change == "deleted":
        return "deleted"
    _, has_hunks, hunks = file.patch.partition("\n@@")
    if not has_hunks:
        return file.patch.strip() or "added"
    lines = hunks.split("\n")
    removed = [word for line in lines if line.startswith("-") for word in line[1:].split()]
    added = [word for line in lines if line.startswith("+") for word in line[1:].split()]
    if len(removed) > _SHORT_LINE_WORDS and added:
        start = _shared_start(removed, added)
        end = _shared_start(removed[start:][::-1], added[start:][::-1])
        removed = removed[start : len(removed) - end]
        added = added[start : len(added) - end]
    sign, words = ("+", added) if added else ("-", removed)
    return " ".join([sign, *words[:_MAX_SUMMARY_WORDS]])


def _shared_start(one: list[str], other: list[str]) -> int:
    """Return how many words two lists start with alike."""
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
