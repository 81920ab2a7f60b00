"""Finds the files that a candidate changed and never opened. Such a change cannot have moved its score."""

from metaharness.archive.lineage import original_seed
from metaharness.archive.store import Archive
from metaharness.core.files.trees import changed_paths
from metaharness.core.harness.needs import NEEDS_FILE
from metaharness.core.records import TRIM, Candidate, Finding, UnreadFile
from metaharness.core.records.observations import MAX_WATCHED_FILES
from metaharness.core.text import show_names

_READ_BY_HOST = (NEEDS_FILE, "pyproject.toml")


def files_to_watch(archive: Archive, candidate: Candidate) -> list[str]:
    """Return the files that a candidate added to its first parent or changed, and that only the harness would read."""
    if not candidate.parents:
        return []
    source = archive.source(candidate)
    # What a trim puts back is no change of its own.
    before = original_seed(archive, candidate) if candidate.origin == TRIM else archive.candidates[candidate.parents[0]]
    changed = changed_paths(archive.source(before), source)
    present = [name for name in changed if name in source and source[name].data and not source[name].is_link]
    return [name for name in present if name.rpartition("/")[2] not in _READ_BY_HOST][:MAX_WATCHED_FILES]


def unread_files(archive: Archive, candidate: Candidate) -> list[UnreadFile]:
    """Return the changed files that no build, train run or search run opened. There are none if a run cannot tell."""
    if archive.status(candidate) not in ("evaluated", "raced_out"):
        return []
    results = [result for result in archive.results(candidate, "search").values() if result.score is not None]
    unread = results[0].unread if results else None
    if not unread:
        return []
    for result in [*results, *archive.results(candidate, "train").values()]:
        unread = [file for file in unread if file in (result.unread or ())]
    return unread


def unread_findings(archive: Archive, candidate: Candidate) -> list[Finding]:
    """Return one finding about a candidate's unread files, if it has any."""
    unread = unread_files(archive, candidate)
    if not unread:
        return []
    paths = show_names([file.path for file in unread])
    detail = f"no search episode opened {paths}, so what was written there had no effect on the score"
    if installed := [file.path for file in unread if file.is_installed]:
        detail += (
            f". The sandbox has an installed copy of {show_names(installed)}, which may have been read instead. "
            "Take that package out of what [sandbox] installs"
        )
    return [Finding(kind="unread_changes", detail=detail)]
