"""The facts that every proposer would otherwise have to work out from the traces, written beside them.

    episodes.jsonl             the search episodes, with every candidate's score on each (`episodes`)
    ledger.md                  each candidate's hypothesis and outcome (`candidate`)
    candidates/<id>/facts.md   what it fixed and broke (`comparison`), and how its runs fell short (`shortfalls`)

They are made from search results alone. Without `evidence = "traces"`, no trace, answer or error is looked at.
"""

from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.core.files.writing import write_atomically
from metaharness.core.records import Candidate, Study
from metaharness.proposers.workspace.facts.candidate import CandidateFacts, describe_candidate
from metaharness.proposers.workspace.facts.episodes import EpisodeDescriptions, episodes_file


class Facts:
    """The facts about an archive's current study. A candidate's are worked out again only if their basis changes."""

    def __init__(self, archive: Archive, *, may_see_traces: bool) -> None:
        self._archive = archive
        self._may_see_traces = may_see_traces
        self._study: Study | None = None
        self._episodes = EpisodeDescriptions(archive.layout)
        self._facts: dict[str, CandidateFacts] = {}
        self._bases: dict[str, object] = {}

    def of(self, candidate: Candidate) -> CandidateFacts:
        """Return a candidate's facts, as they were last published."""
        return self._facts[candidate.id]

    def is_unchanged(self, candidate: Candidate) -> bool:
        """Say whether the records of a candidate and of its parents are as they were when it was last published."""
        return self._archive.study is self._study and self._bases.get(candidate.id) == self._basis(candidate)

    def publish(self, folder: Path) -> None:
        """Bring the files in `folder` up to date. Only those whose contents have changed are written."""
        archive = self._archive
        if archive.study is not self._study:
            self._study = archive.study
            self._bases.clear()
        candidates = archive.in_study()
        for candidate in candidates:
            self._publish_candidate(candidate, folder / f"candidates/{candidate.id}/facts.md")

        entries = [self.of(candidate).ledger_entry for candidate in candidates]
        ledger = "\n\n".join(["# Each hypothesis and its outcome, oldest first", *entries]) + "\n"
        _write_if_changed(folder / "ledger.md", ledger.encode())
        cells = {candidate.id: self.of(candidate).cells for candidate in candidates}
        _write_if_changed(
            folder / "episodes.jsonl", episodes_file(archive.study.search_episodes, self._episodes, cells)
        )

    def _publish_candidate(self, candidate: Candidate, path: Path) -> None:
        if self.is_unchanged(candidate) and path.exists():
            return
        episodes = self._episodes if self._may_see_traces else None
        self._facts[candidate.id], page = describe_candidate(self._archive, candidate, episodes)
        _write_if_changed(path, page.encode())
        self._bases[candidate.id] = self._basis(candidate)

    def _basis(self, candidate: Candidate) -> object:
        """Return a value that changes whenever the candidate's facts may, within one study."""
        archive = self._archive
        study = archive.study.id
        audit = archive.audits.get((study, candidate.id))
        basis: list[object] = [candidate.name, audit.findings if audit else None]
        for member in (candidate, *(archive.candidates[parent] for parent in candidate.parents)):
            basis += [archive.status_record(member), archive.all_results.revision((study, member.tree, "search"))]
        return basis


def _write_if_changed(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        write_atomically(path, data)
