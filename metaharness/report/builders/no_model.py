"""Says how much the winner owes to the model: whether it calls one, and whether a plain classifier does as well."""

from collections.abc import Iterable

from metaharness.archive.promotions import promoted_candidate, waiting_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.archive.traces import read_stored_trace, trace_path
from metaharness.core.records import Candidate, Result
from metaharness.report.base import CONTROL_FINDINGS
from metaharness.report.builders.candidates import label_of
from metaharness.report.no_model_types import BaselineReport, NoModelReport

_SMALL_SHARE = 0.2  # of the episodes


def build_no_model_report(archive: Archive) -> NoModelReport | None:
    """Compare the harness that the verdict recommends with the baselines of the latest look that tested it."""
    candidate = waiting_candidate(archive) or promoted_candidate(archive) or archive.seed
    if candidate is None:
        return None
    looks = {look.number: look for look in archive.looks}
    for comparison in reversed(archive.no_model.read()):
        if comparison.look not in looks:
            continue
        baselines = [
            BaselineReport(
                name=baseline.name,
                score=baseline.score,
                datasets=baseline.datasets,
                finding=CONTROL_FINDINGS[verdict.verdict],
                **verdict.model_dump(include={"delta", "low", "high", "n"}),
            )
            for baseline in comparison.baselines
            for verdict in baseline.verdicts
            if verdict.candidate == candidate.id
        ]
        if baselines:
            return NoModelReport(
                look=comparison.look,
                candidate=candidate.id,
                candidate_label=label_of(archive, candidate.id),
                score=looks[comparison.look].totals[candidate.id].score,
                baselines=baselines,
                notes=comparison.notes,
            )
    return None


def qualify_verdict(archive: Archive, report: NoModelReport | None) -> str:
    """Return the sentences that follow the verdict if the model adds little or nothing. Otherwise return ""."""
    sentences = []
    if winner := _winner(archive):
        sentences.append(_describe_model_use(archive, winner))
    if report:
        sentences.append(_describe_closest_baseline(archive, report))
    return " ".join(filter(None, sentences))


def _winner(archive: Archive) -> Candidate | None:
    """Return the proven candidate or, until there is a held-out verdict, the one that has overtaken the seed."""
    if proven := waiting_candidate(archive) or promoted_candidate(archive):
        return proven
    best = best_candidate(archive)
    has_verdict = any(look.verdicts for look in archive.looks)
    return None if has_verdict or best in archive.seeds else best


def _describe_model_use(archive: Archive, winner: Candidate) -> str:
    if archive.study.model is None:
        return ""
    runs = [run for split in ("search", "heldout") for run in archive.results(winner, split).values()]
    runs = [run for run in runs if run.status == "ok" or run.cost.tokens]  # a crash may have come before the call
    episodes = {run.episode for run in runs}
    calling = _episodes_with_replies(archive, runs)
    if len(calling) >= _SMALL_SHARE * len(episodes):
        return ""
    if calling:
        return f"{winner.name} calls the model on only {len(calling):,} of {len(episodes):,} episodes."

    sentence = f"{winner.name} never calls the model"
    if _episodes_with_replies(archive, archive.results(winner, "train").values()):
        sentence += " to answer, only while it is built or trained"
    if any(run.cost.tokens for run in runs):
        return f"{sentence}. It asks only for embeddings."
    return f"{sentence}."


def _episodes_with_replies(archive: Archive, runs: Iterable[Result]) -> set[str]:
    """Return the episodes in which a model replied. A run's cost includes cached replies, so those count too."""
    episodes = set()
    for run in runs:
        if run.cost.output_tokens or (run.cost.input_tokens and _trace_has_reply(archive, run)):
            episodes.add(run.episode)
    return episodes


def _trace_has_reply(archive: Archive, run: Result) -> bool:
    """Tell an empty reply from embeddings. Both cost input tokens alone."""
    try:
        events = read_stored_trace(trace_path(archive.layout, run))
    except (OSError, ValueError):  # `verify` reports a missing or damaged trace
        return True
    return any(event["kind"] == "model" and "reply" in event for event in events)


def _describe_closest_baseline(archive: Archive, report: NoModelReport) -> str:
    unbeaten = [baseline for baseline in report.baselines if baseline.finding != "better"]
    if not unbeaten:
        return ""
    closest = min(unbeaten, key=lambda baseline: baseline.delta)
    candidate = archive.candidates[report.candidate]
    name = "the seed" if candidate == archive.seed else candidate.name
    baseline = f"{closest.name} baseline, which uses no model"
    if closest.finding == "worse":
        return f"The {baseline}, does better than {name}."
    if closest.delta <= 0:
        return f"The {baseline}, does at least as well as {name}."
    return f"The {baseline}, is not shown to be worse than {name}."
