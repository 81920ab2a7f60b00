"""A candidate's folder on the search side, which is what a proposer reads."""

import json
import shutil

from metaharness.archive.store import Archive
from metaharness.records import Candidate, Json
from metaharness.trees import make_folder, write_atomically, write_tree


def scores_of(archive: Archive, candidate: Candidate) -> dict[str, Json]:
    """As a proposer reads them."""
    standing = archive.standing(candidate)
    assert standing is not None
    totals = archive.totals(candidate)
    return {
        **candidate.model_dump(include={"id", "name", "parents", "hypothesis"}),
        **standing.model_dump(include={"status", "reason"}),
        **totals.model_dump(exclude={"floor"}),
        "score": totals.score if standing.status == "evaluated" else None,
        "findings": [finding.model_dump() for finding in archive.findings(candidate, sealed=False)],
        "setup_tokens": archive.setup_cost(candidate).tokens,
        "by_trace": {
            f"traces/{episode}-{trial}.jsonl": result.score
            for (episode, trial), result in archive.results(candidate, "search").items()
        },
    }


def publish_evidence(archive: Archive, candidate: Candidate) -> None:
    """Write the source and scores.json that a proposer reads. Nothing here may depend on held-out."""
    folder = archive.layout.candidate(archive.study.id, candidate.id)
    if not (folder / "scores.json").exists():
        shutil.rmtree(folder / "source", ignore_errors=True)
        make_folder(folder / "traces")
        write_tree(archive.source(candidate), folder / "source")
    write_atomically(
        folder / "scores.json", json.dumps(scores_of(archive, candidate), indent=1, ensure_ascii=False).encode()
    )
