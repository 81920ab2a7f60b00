"""The commands that read the archive: `list`, `frontier`, `show`, `trace`, `diff`, `report` and `compare`.

With `unseal`, a result may include held-out episodes. The unsealing is put on record before the result is returned.
"""

from collections.abc import Sequence
from pathlib import Path

from metaharness.archive.heldout import record_unsealing
from metaharness.archive.layout import FOLDER
from metaharness.archive.lookup import find_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.archive.traces import read_playback
from metaharness.core.errors import UserError
from metaharness.core.records import Json, Trace
from metaharness.project.files import ProjectFiles
from metaharness.project.results import Outcome
from metaharness.report.builders.candidates import describe_candidate, list_candidates, list_frontier
from metaharness.report.builders.comparison import compare_searches
from metaharness.report.builders.diff import diff_candidates
from metaharness.report.builders.episodes import find_run
from metaharness.report.builders.heldout import build_heldout_report
from metaharness.report.builders.overview import build_full_report
from metaharness.report.renderers.documents import write_report
from metaharness.report.types import (
    CandidateDetails,
    CandidateDiff,
    FullReport,
    HeldoutReport,
    ListedCandidate,
    SearchComparison,
)


def outcome(files: ProjectFiles) -> Outcome:
    """Say where the project stands now."""
    archive = files.archive()
    report = build_heldout_report(archive, files.config)
    best = best_candidate(archive)
    if best is None:
        return Outcome(report.verdict, report.summary, None, report.promoted)
    score = archive.totals(best).floor
    return Outcome(report.verdict, report.summary, best.id, report.promoted, best_name=best.name, best_score=score)


def candidates(files: ProjectFiles, *, frontier_only: bool) -> list[ListedCandidate]:
    build = list_frontier if frontier_only else list_candidates
    return build(files.archive(), files.config.search.objectives)


def show(archive: Archive, name: str, *, unseal: bool) -> CandidateDetails:
    details = describe_candidate(archive, find_candidate(archive, name), unseal=unseal)
    if unseal:
        record_unsealing(archive, f"show {name}")
    return details


def trace(archive: Archive, name: str, episode: str, trial: int, *, unseal: bool) -> Trace:
    run = find_run(archive, find_candidate(archive, name), episode, trial, unseal=unseal)
    events = archive.trace(run)
    if unseal:
        record_unsealing(archive, f"trace {name} {episode}")
    return events


def trace_atif(archive: Archive, name: str, episode: str, trial: int, *, unseal: bool) -> dict[str, Json]:
    from metaharness.exchange.transcripts.atif import write_atif  # Only this command needs it.

    candidate = find_candidate(archive, name)
    run = find_run(archive, candidate, episode, trial, unseal=unseal)
    return write_atif(trace(archive, name, episode, trial, unseal=unseal), run, candidate, archive.study.model)


def trace_playback(archive: Archive, name: str, episode: str, trial: int, *, unseal: bool) -> str:
    run = find_run(archive, find_candidate(archive, name), episode, trial, unseal=unseal)
    recording = read_playback(archive.layout, run)
    if unseal:
        record_unsealing(archive, f"trace {name} {episode}")
    return recording.decode()


def diff(archive: Archive, a: str, b: str, episode: str | None, trial: int, *, unseal: bool) -> CandidateDiff:
    first = find_candidate(archive, a)
    second = find_candidate(archive, b)
    difference = diff_candidates(archive, first, second, episode=episode, trial=trial, unseal=unseal)
    if unseal and episode is not None:
        record_unsealing(archive, f"diff {a} {b} --episode {episode}")
    return difference


def heldout_report(files: ProjectFiles) -> HeldoutReport:
    return build_heldout_report(files.archive(), files.config)


def full_report(files: ProjectFiles, output: Path | None) -> FullReport:
    report = build_full_report(files.archive(), files.config)
    if output is not None:
        write_report(report, output, files.data_paths())
        files.seed_folders.record_output(output)
    return report


def compare(folders: Sequence[Path]) -> SearchComparison:
    fix = "Name folders in which `metaharness search` has run."
    if not folders:
        raise UserError("there is nothing to compare", fix)
    archives = {str(folder): Archive(folder / FOLDER) for folder in folders}
    for name, archive in archives.items():
        if not archive.studies:
            raise UserError("holds no search", fix, where=name)
    return compare_searches(archives)
