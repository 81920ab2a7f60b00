"""Writes each candidate's folder on the search side, which is the evidence that a proposer reads.

Nothing in this module may depend on a sealed episode.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from metaharness.archive.findings import findings_of
from metaharness.archive.store import Archive
from metaharness.core.files.trees import LargeTree, Tree, own_files, write_tree
from metaharness.core.files.writing import make_folder, write_atomically
from metaharness.core.records import Candidate, CandidateStatus, Json


def scores_of(archive: Archive, candidate: Candidate) -> dict[str, Json]:
    """Return the contents of the scores.json of a candidate in the current study."""
    record = archive.status_record(candidate)
    assert record is not None
    totals = archive.totals(candidate)
    results = archive.results(candidate, "search")
    is_evaluated = record.status == "evaluated"  # The mean of only some episodes is no score, nor is a metric's.
    return {
        **candidate.model_dump(include={"id", "name", "parents", "hypothesis"}),
        **record.model_dump(include={"status", "reason"}),
        **totals.model_dump(exclude={"floor"} if is_evaluated else {"floor", "datasets"}),
        "score": totals.score if is_evaluated else None,
        "metrics": totals.metrics if is_evaluated else {},
        "findings": [finding.model_dump() for finding in findings_of(archive, candidate, sealed=False)],
        "setup_tokens": archive.setup_cost(candidate).tokens,
        "by_trace": {f"traces/{episode}-{trial}.jsonl": result.reward for (episode, trial), result in results.items()},
    }


def reason_without_details(record: CandidateStatus) -> str:
    """Return the reason for a status, for a proposer that may see only scores.

    The text of an error is left out. It comes from a trace, and a harness could have put an episode in it.
    """
    if record.cause == "does_not_load":
        return "does not load"
    if record.cause in ("failed_smoke", "grader_failed"):
        return "failed all smoke episodes"
    return record.reason


def publish_evidence(archive: Archive, candidate: Candidate) -> None:
    """Write the candidate's source and scores.json where proposers read them, or bring scores.json up to date.

    Of a large repository, the source is the editable part alone.
    """
    folder = archive.layout.candidate(archive.study.id, candidate.id)
    scores = json.dumps(scores_of(archive, candidate), indent=1, ensure_ascii=False).encode()
    scores_file = folder / "scores.json"
    if scores_file.exists():
        if scores_file.read_bytes() != scores:
            write_atomically(scores_file, scores)
        return

    # A proposer may be reading the archive now, so a new folder is filled elsewhere and then renamed into place.
    staging = folder if folder.exists() else archive.layout.root / "search/.writing-candidate"
    shutil.rmtree(staging / "source", ignore_errors=True)
    make_folder(staging / "traces")
    _write_source(archive, candidate, staging / "source")
    write_atomically(staging / "scores.json", scores)
    make_folder(folder.parent)
    staging.rename(folder)


def _write_source(archive: Archive, candidate: Candidate, folder: Path) -> None:
    """Write a candidate's own files. In a large repository, unchanged ones are hard links to its parent's."""
    source = archive.source(candidate)
    unwritten = dict(own_files(source))
    if isinstance(source, LargeTree) and candidate.parents:
        parent = archive.candidates[candidate.parents[0]]
        parent_folder = archive.layout.candidate(archive.study.id, parent.id) / "source"
        for name, file in own_files(archive.source(parent)).items():
            if unwritten.get(name) == file and not file.is_link:
                make_folder((folder / name).parent)
                with suppress(OSError):  # The parent may not be in this study, or the file system may have no links.
                    os.link(parent_folder / name, folder / name)
                    del unwritten[name]
    write_tree(unwritten, folder)


def store_seed(archive: Archive, files: Tree) -> str:
    """Store a seed's files, and return the id of their git tree.

    If a large seed is the same as before but `editable` is not, the copies of its editable part are written again.
    """
    repository = archive.repository
    tree = repository.store(files)
    if not isinstance(files, LargeTree):
        return tree
    fixed = repository.store_fixed_part(files.fixed)
    if repository.fixed_part_of(tree) == fixed:
        return tree
    for candidate in archive.candidates.values():
        if candidate.tree == tree:
            for folder in archive.layout.source_copies(candidate.id):
                shutil.rmtree(folder)
                write_tree(files.own, folder)
    repository.set_fixed_part(tree, fixed)  # This goes last, so that the next command finishes what a crash left.
    return tree
