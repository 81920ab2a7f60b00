"""The rows of the database's tables. This module decides what each audience may see.

scores    A proposer that may not read traces. It gets the search side, with no answers, errors or other details.
proposer  The whole search side.
user      Also the spending, the promotions, and totals of the sealed splits.
unsealed  Also each sealed episode.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal

from metaharness.archive.evidence import reason_without_details
from metaharness.archive.storage.results import ResultKey
from metaharness.archive.store import Archive
from metaharness.core.records import SEALED, Audit, Cost, Finding, Json, Result, Totals, as_text
from metaharness.core.records.scale import PASS_TOLERANCE

Audience = Literal["scores", "proposer", "user", "unsealed"]
Row = dict[str, Json]
Rows = list[Row]

# These fields of a result are not copied into `episodes` as they are.
_NOT_COLUMNS = {
    "misses",
    "task_cost",
    "unread",
    "tree",
    "metrics",
    "cost",
    "findings",
    "troubles",
    "unlisted",
    "trace",
    "playback",
    "seal",
}


def visible_results(archive: Archive, audience: Audience) -> list[ResultKey]:
    """Return the groups of results that an audience may see.

    The runs of a control belong to a study that is not on record, and no audience sees them.
    """
    keys = []
    for study, tree, split in archive.all_results:
        if study in archive.studies and (audience == "unsealed" or split not in SEALED):
            keys.append((study, tree, split))
    return keys


def run_tables(results: list[Result], audience: Audience, task_name: Callable[[Result], str | None]) -> dict[str, Rows]:
    """Return the rows that these results add to the tables that grow with every run."""
    with_details = audience != "scores"
    episodes = []
    findings = []
    for result in results:
        episodes.append(_episode_row(result, with_details) | {"task_name": task_name(result) if with_details else None})
        for finding in result.findings:
            row = result.model_dump(include={"study", "candidate", "split", "episode", "trial"})
            row["kind"] = finding.kind
            row["detail"] = finding.detail if with_details else None
            findings.append(row)
    return {"episodes": episodes, "findings": findings}


def task_name_in(first_event: Row) -> str | None:
    """Return the name in the first event of a trace: the last part of a folder's path, or a pytest test's id."""
    name: str | None = first_event.get("name") if first_event.get("kind") == "input" else None
    if name is None or "::" in name:
        return name
    return name.rpartition("/")[2]


def _episode_row(result: Result, with_details: bool) -> Row:
    row = result.model_dump(exclude=_NOT_COLUMNS)
    row.update(result.cost.model_dump())
    row["answer"] = as_text(result.answer) if with_details and result.answer is not None else None
    row["error"] = result.error if with_details else None
    row["metrics"] = json.dumps(result.metrics)
    return row


def summary_tables(archive: Archive, audience: Audience) -> dict[str, Rows]:
    """Return all the rows of the tables that do not grow with every run."""
    with_details = audience != "scores"
    tables = {
        "studies": _studies(archive),
        "candidates": _candidates(archive, with_details),
        "findings": _summary_findings(archive, audience),
        "imports": _imports(archive) if with_details else [],
        "iterations": _iterations(archive),
        "pass_rates": _pass_rates(archive),
    }
    if audience in ("user", "unsealed"):
        tables["spend"] = _spend(archive)
        tables["promotions"] = _promotions(archive)
        tables["activations"] = _activations(archive)
        tables["controls"] = _controls(archive)
        tables["selection_totals"] = _selection_totals(archive)
        tables["heldout_totals"] = _heldout_totals(archive)
    return tables


# The tables that every audience has.


def _studies(archive: Archive) -> Rows:
    rows = []
    for study in archive.studies.values():
        row = study.model_dump(include={"id", "model", "sandbox", "enforces"})
        row["current"] = study.id == archive.study.id
        row["direction"] = study.scale.direction if study.scale else "max"
        row["combine"] = archive.within(study).scale.combine
        rows.append(row)
    return rows


def _pass_rates(archive: Archive) -> Rows:
    """Return an episode's score for each number of passes, in each study that has a pass rate."""
    rows: Rows = []
    for study in archive.studies.values():
        scale = archive.within(study).scale
        if rate := scale.pass_rate:
            rule = {"study": study.id, "best": scale.best, "tolerance": PASS_TOLERANCE, "trials": rate.trials}
            rows += [{**rule, "passes": passes, "score": rate.estimate(passes)} for passes in range(rate.trials + 1)]
    return rows


def _candidates(archive: Archive, with_details: bool) -> Rows:
    """Return one row for each candidate in each study that it is part of."""
    rows = []
    for record in archive.statuses.values():
        candidate = archive.candidates[record.candidate]
        row = candidate.model_dump(exclude={"type", "tree", "at", "folder", "base", "fixes"})
        row["study"] = record.study
        row["status"] = record.status
        row["reason"] = record.reason if with_details else reason_without_details(record)
        row["created"] = candidate.at.replace(tzinfo=None)
        rows.append(row)
    return rows


def _summary_findings(archive: Archive, audience: Audience) -> Rows:
    """Return the findings that are not about a single run."""
    rows: Rows = []
    for audit in archive.audits.values():
        rows.extend(_audit_row(audit, finding, with_details=audience != "scores") for finding in audit.findings)
    if audience in ("user", "unsealed"):
        for audit in archive.audits.values():
            rows.extend(_audit_row(audit, finding, with_details=True) for finding in audit.sealed)
    if audience == "user":
        rows.extend(_sealed_finding_counts(archive))
    return rows


def _audit_row(audit: Audit, finding: Finding, *, with_details: bool) -> Row:
    return {
        "study": audit.study,
        "candidate": audit.candidate,
        "kind": finding.kind,
        "detail": finding.detail if with_details else None,
        "split": None,
        "episode": None,
        "trial": None,
    }


def _sealed_finding_counts(archive: Archive) -> Rows:
    """Count the sealed runs that have each kind of finding. The details would say something about the episodes."""
    counts: Counter[tuple[str, str, str, str]] = Counter()
    for study, tree, split in archive.all_results:
        if split not in SEALED or study not in archive.studies:
            continue
        for result in archive.all_results[study, tree, split].values():
            for kind in sorted({finding.kind for finding in result.findings}):
                counts[study, result.candidate, split, kind] += 1
    return [
        {
            "study": study,
            "candidate": candidate,
            "kind": kind,
            "detail": f"in {count} sealed runs",
            "split": split,
            "episode": None,
            "trial": None,
        }
        for (study, candidate, split, kind), count in counts.items()
    ]


def _imports(archive: Archive) -> Rows:
    rows: Rows = []
    for record in archive.imports:
        for trace, score in record.traces.items():
            rows.append({"name": record.name, "trace": trace, "format": record.format, "score": score})
    return rows


def _iterations(archive: Archive) -> Rows:
    rows = []
    for iteration in archive.iterations:
        row = iteration.model_dump(include={"number", "study", "proposer", "files_read", "failure", "evidence"})
        row["proposals"] = len(iteration.drafts)
        row["smoke_search_episodes"] = iteration.smoke_episodes.search
        row["smoke_train_episodes"] = iteration.smoke_episodes.train
        rows.append(row)
    return rows


# The tables that a proposer never gets.


def _spend(archive: Archive) -> Rows:
    """Return sums by role and model. The size of a single held-out call would say something about its episode."""
    no_calls: Row = {"input_tokens": 0, "output_tokens": 0, "usd": None, "calls": 0}
    sums: dict[tuple[str, str], Row] = defaultdict(no_calls.copy)
    for charge in archive.charges():
        _add_call(sums[charge.role, charge.model], charge.cost)
    return [{"role": role, "model": model, **sums[role, model]} for role, model in sorted(sums)]


def _add_call(row: Row, cost: Cost) -> None:
    """Add a call to a row of sums. The row's `usd` stays None until a call has a known price."""
    row["calls"] += 1
    row["input_tokens"] += cost.input_tokens
    row["output_tokens"] += cost.output_tokens
    if cost.usd is not None:
        row["usd"] = (row["usd"] or 0) + cost.usd


def _promotions(archive: Archive) -> Rows:
    rows = []
    for look in archive.all_looks.values():
        for verdict in look.verdicts:
            row = verdict.model_dump(exclude={"blocked", "cause"})
            row["study"] = look.study
            row["look"] = look.number
            row["incumbent"] = look.incumbent
            row["winner"] = verdict.candidate == look.winner
            row["reuse"] = look.reuse
            row["combine"] = look.combine
            rows.append(row)
    return rows


def _activations(archive: Archive) -> Rows:
    rows = []
    for activation in archive.activations:
        row = activation.model_dump(include={"study", "how", "reason"})
        row["candidate"] = activation.stack[-1] if activation.stack else None
        row["created"] = activation.at.replace(tzinfo=None)
        rows.append(row)
    return rows


def _controls(archive: Archive) -> Rows:
    latest_by_key = {control.key: control for control in archive.controls}
    rows = []
    for control in latest_by_key.values():
        row = control.model_dump(include={"study", "kind", "setting"})
        row.update(control.verdict.model_dump(include={"candidate", "delta", "low", "high", "n"}))
        row["score"] = control.ours.score
        row["seed_score"] = control.theirs.score
        row["tokens"] = control.ours.tokens
        row["seed_tokens"] = control.theirs.tokens
        row["combine"] = control.ours.combine
        rows.append(row)
    return rows


def _selection_totals(archive: Archive) -> Rows:
    rows = []
    for study in archive.studies.values():
        if not study.selection_episodes:
            continue
        view = archive.within(study)
        for candidate in view.in_study():
            totals = view.totals(candidate, "selection")
            # Totals of only some of the runs would give away single scores as they come in.
            if totals.episodes == len(study.selection_episodes) * study.trials:
                rows.append(_totals_row(study.id, candidate.id, totals))
    return rows


def _heldout_totals(archive: Archive) -> Rows:
    rows = []
    for look in archive.all_looks.values():
        for candidate_id, totals in look.totals.items():
            row = _totals_row(look.study, candidate_id, totals)
            row["look"] = look.number
            rows.append(row)
    return rows


def _totals_row(study_id: str, candidate_id: str, totals: Totals) -> Row:
    row = totals.model_dump(exclude={"floor", "metrics", "datasets"})
    row["study"] = study_id
    row["candidate"] = candidate_id
    row["combine"] = totals.combine
    return row
