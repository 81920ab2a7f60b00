"""Builds the held-out report. It has the totals of the held-out episodes, and never an episode itself."""

from collections import defaultdict
from collections.abc import Sequence

from metaharness.archive.findings import findings_of
from metaharness.archive.promotions import promoted_candidate, waiting_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import Cost, Look
from metaharness.report.base import CONTROL_FINDINGS
from metaharness.report.builders.candidates import heldout_test, label_of, list_frontier
from metaharness.report.builders.caveats import list_caveats
from metaharness.report.builders.no_model import build_no_model_report, qualify_verdict
from metaharness.report.builders.shared_code import shared_code_notes
from metaharness.report.builders.source_diff import changed_files
from metaharness.report.builders.trims import study_trims
from metaharness.report.builders.troubles import study_troubles
from metaharness.report.builders.verdict import state_verdict, summarise_outcome, summarise_proof
from metaharness.report.types import (
    ControlReport,
    Finalist,
    HeldoutReport,
    LookEntry,
    LookReport,
    Spend,
    StudySummary,
)


def build_heldout_report(archive: Archive, config: Config) -> HeldoutReport:
    """Return the report on the current study. Raises UserError if the archive is empty."""
    study = _summarise_study(archive)
    promoted = promoted_candidate(archive)
    waiting = waiting_candidate(archive)
    finished_looks = [look for look in archive.looks if look.verdicts]
    controls = _controls(archive)
    caveats = [*_measure_caveats(archive, finished_looks), *list_caveats(archive, finished_looks)]
    if finished_looks:
        caveats += _missing_transfer_caveats(config, controls)
    for winner in filter(None, (promoted, waiting)):
        caveats += shared_code_notes(archive, winner)
    changes = []
    if promoted and archive.seed:
        changes = changed_files(archive.source(archive.seed), archive.source(promoted))
    no_model = build_no_model_report(archive)
    qualification = qualify_verdict(archive, no_model)
    return HeldoutReport(
        verdict=f"{state_verdict(archive)} {qualification}".strip(),
        qualification=qualification,
        summary=summarise_outcome(archive, finished_looks),
        promoted=promoted.id if promoted else None,
        proof=summarise_proof(archive, promoted) if promoted else None,
        waiting=waiting.id if waiting else None,
        looks=[_look_report(archive, look) for look in reversed(finished_looks)],
        caveats=caveats,
        troubles=study_troubles(archive),
        controls=controls,
        no_model=no_model,
        frontier=list_frontier(archive, config.search.objectives),
        spend=_spend(archive),
        changes=changes,
        trims=study_trims(archive, promoted or waiting or best_candidate(archive)),
        study=study,
    )


def _summarise_study(archive: Archive) -> StudySummary:
    study = archive.study
    return StudySummary(
        id=study.id,
        model=study.model,
        sandbox=study.sandbox,
        enforces=study.enforces,
        trials=study.trials,
        combine=archive.scale.combine,
        search_episodes=len(study.search_episodes),
        candidates=len(archive.in_study()),
        has_heldout=study.has_heldout,
    )


def _measure_caveats(archive: Archive, looks: Sequence[Look]) -> list[str]:
    """Explain a pass rate, and name each look whose figures are by another measure than the search scores."""
    scale = archive.scale
    caveats = [scale.pass_rate_description] if scale.pass_rate else []
    for look in looks:
        if look.combine != scale.combine:
            caveats.append(
                f"Look {look.number} combined trials as {look.combine}, and its verdicts prove nothing about "
                f"{scale.combine}. Its figures cannot be compared with the others."
            )
    return caveats


def _by_measure_of(archive: Archive, look: Look) -> Archive:
    """Return a view whose search scores are combined as a look's held-out scores were, so that the two compare."""
    if look.pass_rate == archive.scale.pass_rate:
        return archive
    scale = archive.scale.with_pass_rate(look.pass_rate)
    return archive.within(archive.study.model_copy(update={"scale": scale, "trials": look.trials}))


def _look_report(archive: Archive, look: Look) -> LookReport:
    archive = _by_measure_of(archive, look)
    finalists = [
        Finalist(**dict(_look_entry(archive, look, verdict.candidate)), **dict(heldout_test(look, verdict)))
        for verdict in look.verdicts
    ]
    incumbent = _look_entry(archive, look, look.incumbent)
    return LookReport(
        look=look.number,
        winner=look.winner,
        waits=look.waits,
        reuse=look.reuse,
        rule=look.rule,
        combine=look.combine,
        change="gain" if archive.scale.combined.direction == "max" else "change",
        incumbent=incumbent,
        finalists=finalists,
        episode_count=len(look.units) or incumbent.episodes // archive.study.trials,  # old looks have no `units`
    )


def _look_entry(archive: Archive, look: Look, candidate_id: str) -> LookEntry:
    candidate = archive.candidates[candidate_id]
    heldout = look.totals[candidate_id]
    search_score = archive.totals(candidate).score
    drop = None
    if search_score is not None and heldout.score is not None:
        drop = archive.scale.combined.sign * (search_score - heldout.score) + 0.0  # adding zero turns -0.0 into 0.0

    selection = archive.totals(candidate, "selection")
    has_finished_selection = selection.episodes == len(archive.study.selection_episodes) * archive.study.trials
    return LookEntry(
        id=candidate.id,
        name=candidate.name,
        search_score=search_score,
        selection_score=selection.score if has_finished_selection else None,
        drop=drop,
        findings=findings_of(archive, candidate, sealed=True),
        setup_tokens=archive.setup_cost(candidate).tokens,
        **heldout.model_dump(exclude={"floor", "combine"}),
    )


def _controls(archive: Archive) -> list[ControlReport]:
    """Return the latest result of each control in the current study."""
    latest = {control.key: control for control in archive.controls.read() if control.study == archive.study.id}
    return [
        ControlReport(
            kind=control.kind,
            setting=control.setting,
            note=control.note,
            combine=control.ours.combine,
            candidate=control.verdict.candidate,
            candidate_label=label_of(archive, control.verdict.candidate),
            delta=control.verdict.delta,
            low=control.verdict.low,
            high=control.verdict.high,
            n=control.verdict.n,
            basis=control.verdict.basis,
            score=control.ours.score,
            tokens=control.ours.tokens,
            seed_score=control.theirs.score,
            seed_tokens=control.theirs.tokens,
            finding=CONTROL_FINDINGS[control.verdict.verdict],
        )
        for control in latest.values()
    ]


def _missing_transfer_caveats(config: Config, controls: Sequence[ControlReport]) -> list[str]:
    tested = {control.setting for control in controls if control.kind == "dataset"}
    wanted = [dataset.name for dataset in config.task.named_datasets if dataset.transfer]
    untested = [name for name in wanted if name not in tested]
    return [f"There is no result for transfer to {name} yet." for name in untested]


def _spend(archive: Archive) -> list[Spend]:
    costs: dict[tuple[str, str], Cost] = defaultdict(Cost)
    for charge in archive.charges():
        costs[charge.role, charge.model] += charge.cost
    return [Spend(role=role, model=model, **cost.model_dump()) for (role, model), cost in sorted(costs.items())]
