"""A candidate's folder on the search side, which is what a proposer reads."""

import json
import shutil

from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Json
from metaharness.core.trees import make_folder, write_atomically, write_tree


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
    scores = json.dumps(scores_of(archive, candidate), indent=1, ensure_ascii=False).encode()
    if (folder / "scores.json").exists():
        if (folder / "scores.json").read_bytes() != scores:
            write_atomically(folder / "scores.json", scores)
        return
    # A new folder appears whole, as a proposer may be reading the archive.
    place = folder if folder.exists() else archive.layout.root / "search/.writing-candidate"
    shutil.rmtree(place / "source", ignore_errors=True)
    make_folder(place / "traces")
    write_tree(archive.source(candidate), place / "source")
    write_atomically(place / "scores.json", scores)
    make_folder(folder.parent)
    place.rename(folder)
