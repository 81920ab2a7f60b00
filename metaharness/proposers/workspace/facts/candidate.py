"""Works out the facts about one candidate, and words them for its facts.md, for the ledger and for the brief."""

from dataclasses import dataclass, replace

from metaharness.archive.evidence import reason_without_details
from metaharness.archive.findings import findings_of
from metaharness.archive.storage.results import Results
from metaharness.archive.store import Archive
from metaharness.archive.trials import episode_scores
from metaharness.core.records import Candidate, CandidateStatus
from metaharness.core.records.scale import show_named_score
from metaharness.core.resources import template
from metaharness.core.text import escape_controls
from metaharness.proposers.workspace.facts import wording
from metaharness.proposers.workspace.facts.comparison import Comparison, check_prediction, compare
from metaharness.proposers.workspace.facts.episodes import EpisodeDescriptions, preview, score_cells
from metaharness.proposers.workspace.facts.shortfalls import Shortfalls, count_shortfalls, ending_of

_HYPOTHESIS_CHARACTERS = 600
_REASON_CHARACTERS = 300


@dataclass(frozen=True)
class CandidateFacts:
    """What is kept of a candidate's facts from one iteration to the next. It is small, as there may be thousands."""

    against_parent: str  # For the brief's table: the comparison with the first parent, and the prediction.
    ledger_entry: str
    cells: list[str]  # See `score_cells`.
    shortfalls: Shortfalls


def settled_results(archive: Archive, candidate: Candidate) -> Results:
    """Return a candidate's search results. A pending one has none yet, since timing decides how far it has got."""
    return {} if archive.status(candidate) in (None, "pending") else archive.results(candidate, "search")


def status_reason(status: CandidateStatus, may_see_traces: bool) -> str:
    """Return the reason for a candidate's status, as far as a proposer may see it."""
    short_reason = reason_without_details(status)
    if not may_see_traces or status.reason == short_reason:
        return short_reason
    lines = status.reason.splitlines()
    if len(lines) > 1:  # Of a traceback, the last line says the most.
        return f"{short_reason}: {lines[-1]}"
    return status.reason


def describe_candidate(
    archive: Archive, candidate: Candidate, episodes: EpisodeDescriptions | None
) -> tuple[CandidateFacts, str]:
    """Return a candidate's facts and its facts.md. `episodes` is None for a proposer that may not read traces."""
    scale = archive.scale
    episode_ids = archive.study.search_episodes
    results = settled_results(archive, candidate)
    if episodes:
        episodes.learn_from(results.values())
    shortfalls = count_shortfalls(list(results.values()), scale, episodes)

    comparisons = {parent: _compare(archive, archive.candidates[parent], candidate) for parent in candidate.parents}
    first = next(iter(comparisons.values()), None)
    prediction = check_prediction(candidate.fixes, episode_ids, first, scale)
    predicted = wording.describe_prediction(prediction)
    phrases = {
        parent: wording.describe_comparison(comparison, len(episode_ids))
        for parent, comparison in comparisons.items()
        if comparison
    }

    lines = [f"## {candidate.id} {candidate.name}"]
    if candidate.hypothesis:
        lines.append(f"Hypothesis: {preview(candidate.hypothesis, _HYPOTHESIS_CHARACTERS)}")
    lines.append(f"Outcome: {_outcome(archive, candidate, may_see_traces=episodes is not None)}")
    if results:
        lines += [f"Against {parent}: {phrases.get(parent, 'no scored run in common')}" for parent in comparisons]
    if predicted:
        lines.append(f"Prediction: {predicted}")
    findings = findings_of(archive, candidate, sealed=False) if results else []
    for kind, blocks in {finding.kind: finding.is_memorisation for finding in findings}.items():
        lines.append(f"Audit: {kind}, which {'blocks' if blocks else 'does not block'} promotion")
    ledger_entry = escape_controls("\n".join(lines))

    page = template("facts.md").render(
        ledger_entry=ledger_entry,
        shortfalls=shortfalls,
        comparisons=list(filter(None, comparisons.values())),
        prediction=prediction,
        episodes=episodes,
        wording=wording,
        preview=preview,
        ending_of=ending_of,
    )
    against_parent = [phrases[first.parent], wording.summarise_prediction(prediction)] if first else []
    facts = CandidateFacts(
        against_parent="; ".join(filter(None, against_parent)),
        ledger_entry=ledger_entry,
        cells=score_cells(episode_ids, episode_scores(results.values(), scale)),
        shortfalls=replace(shortfalls, worst=[]),
    )
    return facts, escape_controls(page)


def _compare(archive: Archive, parent: Candidate, candidate: Candidate) -> Comparison | None:
    are_finished = archive.status(parent) == archive.status(candidate) == "evaluated"
    theirs = settled_results(archive, parent)
    ours = settled_results(archive, candidate)
    return compare(parent.id, theirs, ours, archive.scale, are_finished=are_finished)


def _outcome(archive: Archive, candidate: Candidate, *, may_see_traces: bool) -> str:
    """Return the candidate's score if it ran every episode, and otherwise its status with the reason."""
    status = archive.status_record(candidate)
    assert status is not None
    if status.status == "evaluated":
        totals = archive.totals(candidate)
        return f"score {show_named_score(totals.floor, totals.combine)}, {totals.tokens:.0f} tokens"
    reason = preview(status_reason(status, may_see_traces), _REASON_CHARACTERS)
    return f"{status.status}, with no score ({reason})" if reason else f"{status.status}, with no score"
