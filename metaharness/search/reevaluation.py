"""Brings earlier candidates up to date: onto the user's latest seed, and into this study to be scored again."""

from collections.abc import Sequence

from metaharness.archive.candidates import mark_catching_up
from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Candidate
from metaharness.search.frontier import frontier
from metaharness.search.intake import UNFINISHED, Intake, find_duplicate
from metaharness.search.rebasing import on_latest_seed
from metaharness.search.scoring import SearchScorer


class Reevaluator:
    """Scores earlier candidates in the current study, each with its changes applied to the latest seed."""

    def __init__(self, archive: Archive, intake: Intake, scorer: SearchScorer, emit: Listener) -> None:
        self._archive = archive
        self._intake = intake
        self._scorer = scorer
        self._emit = emit

    async def reevaluate(self, candidates: Sequence[Candidate]) -> None:
        """Score the candidates. All join the study first, so a later search finishes any that the budget cannot."""
        in_study = []
        for original in candidates:
            if candidate := self._bring_into_study(original):
                in_study.append(candidate)
        for candidate in in_study:
            if self._archive.status(candidate) in UNFINISHED:
                await self._scorer.score_with_reserve(candidate)

    def _bring_into_study(self, original: Candidate) -> Candidate | None:
        """Return the candidate to score in place of `original`. If there is none, tell the user why."""
        archive = self._archive
        candidate = on_latest_seed(archive, original, self._emit)
        if candidate != original:
            self._emit(Notice(f"Applying the changes of {original.name} to the latest seed gives {candidate.name}."))
        if archive.status(candidate) is not None:
            return candidate

        if duplicate := find_duplicate(archive, candidate.tree):
            other = f"{duplicate.id} ({duplicate.name})"
            self._emit(Notice(f"{candidate.name} has the same files as {other}, which is already in this study."))
            return None
        if violation := self._intake.edit_scope_violation(candidate.tree):
            self._emit(Notice(f"{candidate.name} is left out, because it {violation}."))
            return None
        add_to_study(archive, candidate)
        return candidate


def add_to_study(archive: Archive, candidate: Candidate) -> None:
    """Make a candidate pending in the current study, unless it is there already. It keeps its id and its parents."""
    if archive.status(candidate) is None:
        mark_catching_up(archive, candidate)
        publish_evidence(archive, candidate)


def worth_reevaluating(archive: Archive, objectives: Sequence[str], *, everything: bool) -> list[Candidate]:
    """Return the frontier of this study and of the studies before it, or with `everything` all that had a score.

    This goes back as far as the latest earlier study that made a candidate of its own. A study that only scored older
    candidates again therefore does not hide the one before it.
    """
    first_study: dict[str, str] = {}
    for study_id, candidate_id in archive.statuses:
        first_study.setdefault(candidate_id, study_id)

    chosen: dict[str, Candidate] = {}
    for study in reversed(archive.studies.values()):
        view = archive.within(study)
        scored = [candidate for candidate in view.in_study("evaluated") if candidate.origin != "seed"]
        for candidate in scored if everything else frontier(view, objectives, scored):
            chosen[candidate.id] = candidate
        made_its_own = any(first_study[candidate.id] == study.id and not candidate.base for candidate in scored)
        if made_its_own and study.id != archive.study.id:
            break
    return list(chosen.values())
