"""Builds what `list`, `frontier` and `show` say about candidates."""

from collections import defaultdict
from collections.abc import Sequence

from metaharness.archive.findings import findings_of
from metaharness.archive.lookup import reevaluate_command
from metaharness.archive.promotions import promoted_candidate
from metaharness.archive.store import Archive
from metaharness.core.files.trees import own_files
from metaharness.core.records import SEALED, Candidate, Look, Result, Split, Verdict
from metaharness.report.builders.behaviour import compare_behaviour
from metaharness.report.builders.episodes import grading_of, input_preview
from metaharness.report.builders.trims import trim_of
from metaharness.report.builders.troubles import candidate_troubles
from metaharness.report.types import (
    CandidateDetails,
    CandidateName,
    CandidateSummary,
    EpisodeResult,
    FinalistScore,
    HeldoutScore,
    HeldoutTest,
    ListedCandidate,
    ParentOutcome,
    Ruling,
    TreeCandidate,
)
from metaharness.search.frontier import frontier

_MAX_WORST_RESULTS = 5


def label_of(archive: Archive, candidate_id: str) -> str:
    """Return a candidate's id and name, as tables show them."""
    return CandidateName.of(archive.candidates[candidate_id]).label


def summarise_candidate(archive: Archive, candidate: Candidate) -> CandidateSummary:
    """Return a candidate with its totals on the search episodes of the current study."""
    record = archive.status_record(candidate)
    totals = archive.totals(candidate)
    is_evaluated = record is not None and record.status == "evaluated"
    set_aside_reason = f"belongs to an earlier study. To score it again: {reevaluate_command(candidate)}"
    return CandidateSummary(
        id=candidate.id,
        name=candidate.name,
        status=record.status if record else "set aside",
        episodes=totals.episodes,
        failed=totals.failed,
        unavailable=totals.unavailable,
        score=totals.score if is_evaluated else None,
        tokens=totals.tokens if is_evaluated else None,
        usd=totals.usd if is_evaluated else None,
        seconds=totals.seconds if is_evaluated else None,
        metrics=totals.metrics if is_evaluated else {},
        datasets=totals.datasets if is_evaluated else {},
        combine=archive.scale.combine,
        commit_sha=candidate.commit_sha,
        origin=candidate.origin,
        parents=candidate.parents,
        hypothesis=candidate.hypothesis,
        iteration=candidate.iteration,
        reason=record.reason if record else set_aside_reason,
        promoted=candidate == promoted_candidate(archive),
        parent_names=[CandidateName.of(archive.candidates[parent]) for parent in candidate.parents],
    )


def list_candidates(archive: Archive, objectives: Sequence[str]) -> list[ListedCandidate]:
    """Return every candidate of the current study, the oldest first."""
    if not archive.studies:
        return []
    frontier_ids = {candidate.id for candidate in frontier(archive, objectives)}
    return [_listed(archive, candidate, on_frontier=candidate.id in frontier_ids) for candidate in archive.in_study()]


def list_frontier(archive: Archive, objectives: Sequence[str]) -> list[ListedCandidate]:
    """Return the candidates that no other beats on every objective, the best score first."""
    if not archive.studies:
        return []
    return [_listed(archive, candidate, on_frontier=True) for candidate in frontier(archive, objectives)]


def _listed(archive: Archive, candidate: Candidate, *, on_frontier: bool) -> ListedCandidate:
    return ListedCandidate(**dict(summarise_candidate(archive, candidate)), frontier=on_frontier)


def lineage_tree(candidates: Sequence[ListedCandidate]) -> list[TreeCandidate]:
    """Order candidates depth first, each under the first of its parents that is in the list."""
    listed_ids = {candidate.id for candidate in candidates}
    children: dict[str | None, list[ListedCandidate]] = defaultdict(list)  # the roots are under None
    for candidate in candidates:
        parent_id = next((parent for parent in candidate.parents if parent in listed_ids), None)
        children[parent_id].append(candidate)

    # A line of descent can be thousands long, which is too deep for recursion.
    tree = []
    stack = [_tree_node(root, None, is_last_child=True) for root in reversed(children[None])]
    while stack:
        node = stack.pop()
        tree.append(node)
        siblings = children[node.id]
        for child in reversed(siblings):
            stack.append(_tree_node(child, node, is_last_child=child is siblings[-1]))
    return tree


def _tree_node(candidate: ListedCandidate, parent: TreeCandidate | None, *, is_last_child: bool) -> TreeCandidate:
    change = None
    if parent and parent.score is not None and candidate.score is not None:
        change = candidate.score - parent.score
    depth = parent.depth + 1 if parent else 0
    return TreeCandidate(**dict(candidate), depth=depth, change=change, is_last_child=is_last_child)


def describe_candidate(archive: Archive, candidate: Candidate, *, unseal: bool) -> CandidateDetails:
    """Return all that is known of a candidate. `unseal` adds its sealed episodes, and the caller must record that."""
    splits: list[Split] = ["search", *SEALED] if unseal else ["search"]
    looks = [look for look in archive.looks if candidate.id in look.totals]
    runs = [run for split in splits for run in archive.results(candidate, split).values()]
    return CandidateDetails(
        **dict(summarise_candidate(archive, candidate)),
        files={path: len(file.data) for path, file in sorted(own_files(archive.source(candidate)).items())},
        setup=archive.setup_cost(candidate),
        findings=findings_of(archive, candidate, sealed=True),
        troubles=candidate_troubles(archive, candidate),
        direction=archive.scale.direction,
        outcome=_parent_outcomes(archive, candidate),
        heldout=[_heldout_score(archive, look, candidate) for look in looks],
        results=[_episode_result(archive, run) for run in runs],
        trim=trim_of(archive, candidate),
        worst=[_episode_result(archive, run, with_grading=True) for run in _worst_runs(archive, runs)],
    )


def _parent_outcomes(archive: Archive, candidate: Candidate) -> list[ParentOutcome]:
    outcomes = []
    for parent in candidate.parents:
        if behaviour := compare_behaviour(archive, archive.candidates[parent], candidate):
            outcomes.append(ParentOutcome(**dict(behaviour), parent=parent, parent_label=label_of(archive, parent)))
    return outcomes


def _heldout_score(archive: Archive, look: Look, candidate: Candidate) -> HeldoutScore:
    score = HeldoutScore(
        look=look.number,
        incumbent=look.incumbent,
        incumbent_label=label_of(archive, look.incumbent),
        score=look.totals[candidate.id].score,
        combine=look.combine,
    )
    for verdict in look.verdicts:
        if verdict.candidate == candidate.id:
            return FinalistScore(**dict(score), **dict(heldout_test(look, verdict)), candidate=candidate.id)
    return score


def _episode_result(archive: Archive, run: Result, *, with_grading: bool = False) -> EpisodeResult:
    return EpisodeResult(
        split=run.split,
        episode=run.episode,
        trial=run.trial,
        status=run.status,
        score=run.reward,
        answer=run.answer,
        error=run.error,
        input=input_preview(archive, run),
        grading=grading_of(archive, run) if with_grading else {},
    )


def _worst_runs(archive: Archive, runs: list[Result]) -> list[Result]:
    """Return the worst of the runs that failed or fell short of the best score.

    If the scale has no best score, the candidate's best run stands for it.
    """
    scale = archive.scale

    def goodness(run: Result) -> float:
        return scale.sign * (run.score or 0)

    best = max((goodness(run) for run in runs if run.score is not None), default=0)
    if scale.best is not None:
        poor = [run for run in runs if run.status != "ok" or not scale.is_pass(run.score or 0)]
    elif best == 0 and scale.direction == "max":
        poor = runs  # it scored nothing anywhere, so even its best runs are poor
    else:
        poor = [run for run in runs if run.status != "ok" or goodness(run) < best]
    return sorted(poor, key=goodness)[:_MAX_WORST_RESULTS]


def heldout_test(look: Look, verdict: Verdict) -> HeldoutTest:
    """Return a stored verdict as reports give it."""
    was_stopped = verdict.candidate in look.stopped
    return HeldoutTest(**verdict.model_dump(exclude={"candidate"}), ruling=_ruling(look, verdict), stopped=was_stopped)


def _ruling(look: Look, verdict: Verdict) -> Ruling:
    """Several finalists may pass the test, but only the winner is promoted."""
    if verdict.verdict != "promoted":
        return verdict.verdict
    if verdict.candidate != look.winner:
        return "runner-up"
    return "proven" if look.waits else "promoted"
