"""The archive for a proposer that may not read traces: each candidate's source, its scores and perhaps a summary.

It is built from the records and not by filtering the full folder, so nothing is in it unless it is named here.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from metaharness.archive.evidence import reason_without_details, scores_of
from metaharness.archive.store import Archive
from metaharness.core.files.trees import own_files, write_tree
from metaharness.core.files.writing import make_folder, write_atomically
from metaharness.core.records import Candidate
from metaharness.proposers.workspace.summaries import render_summary


def publish_reduced_archive(
    archive: Archive,
    folder: Path,
    labels: Sequence[str],
    is_unchanged: Callable[[Candidate], bool],
    *,
    with_summaries: bool,
) -> None:
    """Bring `folder` up to date. A candidate's scores.json is written last, and so marks its folder as complete.

    A complete folder is passed over if `is_unchanged` says that it was published from the same records.
    """
    make_folder(folder / "candidates")
    full_folder = archive.layout.evidence(archive.study.id)
    for name in ("train.jsonl", "corpus.jsonl"):
        if (full_folder / name).exists():
            write_atomically(folder / name, (full_folder / name).read_bytes())

    for candidate in archive.in_study():
        candidate_folder = folder / "candidates" / candidate.id
        scores_file = candidate_folder / "scores.json"
        if scores_file.exists() and is_unchanged(candidate):
            continue
        scores = _reduced_scores(archive, candidate)
        if not scores_file.exists():
            shutil.rmtree(candidate_folder, ignore_errors=True)
            write_tree(own_files(archive.source(candidate)), candidate_folder / "source")
        elif scores_file.read_bytes() == scores:
            continue
        if with_summaries:
            write_atomically(candidate_folder / "summary.md", render_summary(archive, candidate, labels).encode())
        write_atomically(scores_file, scores)


def _reduced_scores(archive: Archive, candidate: Candidate) -> bytes:
    """Return a candidate's scores.json without any text that comes from a trace."""
    status = archive.status_record(candidate)
    assert status is not None
    scores = scores_of(archive, candidate)
    scores["by_episode"] = {Path(name).stem: score for name, score in scores.pop("by_trace").items()}
    scores["reason"] = reason_without_details(status)
    scores["findings"] = [finding["kind"] for finding in scores["findings"]]
    return json.dumps(scores, indent=1, ensure_ascii=False).encode()
