"""The rows of the query layer's tables, for each audience."""

import json
from collections import Counter
from typing import Literal

from metaharness.archive.results import Key
from metaharness.archive.store import Archive
from metaharness.core.records import SEALED, CandidateStatus, Json, Result, as_text

# A proposer gets the search side, or of that the scores alone. A user also gets sealed totals, or the episodes too.
Audience = Literal["scores", "proposer", "user", "unsealed"]
Rows = list[dict[str, Json]]


def shown_keys(archive: Archive, audience: Audience) -> list[Key]:
    """A control's runs belong to no study on record, and are in no view."""
    return [
        key
        for key in archive.all_results
        if key[0] in archive.studies and (audience == "unsealed" or key[2] not in SEALED)
    ]


def without_details(standing: CandidateStatus) -> str:
    """Its reason, less an error's own words: those come from a trace, and a harness can put an episode in them."""
    if standing.cause == "does_not_load":
        return "does not load"
    if standing.cause in ("failed_smoke", "grader_failed"):
        return "failed all smoke episodes"
    return standing.reason


def tables(archive: Archive, audience: Audience) -> dict[str, Rows]:
    """Those that do not grow with each run."""
    found = _search_tables(archive)
    if audience == "scores":
        for row in found["candidates"]:
            row["reason"] = without_details(archive.standings[row["study"], row["id"]])
        found["findings"] = [row | {"detail": None} for row in found["findings"]]
        found["imports"] = []
    if audience in ("user", "unsealed"):
        found["findings"] += _audits(archive, "sealed") + _counted_findings(archive) * (audience == "user")
        found |= _user_tables(archive)
    return found


def run_tables(results: list[Result], audience: Audience) -> dict[str, Rows]:
    told = audience != "scores"
    return {
        "episodes": [
            result.model_dump(exclude={"tree", "metrics", "cost", "findings", "trace", "playback", "seal"})
            | result.cost.model_dump()
            | {
                "answer": as_text(result.answer) if told and result.answer is not None else None,
                "error": result.error if told else None,
                "metrics": json.dumps(result.metrics),
            }
            for result in results
        ],
        "findings": [
            result.model_dump(include={"study", "candidate", "split", "episode", "trial"})
            | {"kind": finding.kind, "detail": finding.detail if told else None}
            for result in results
            for finding in result.findings
        ],
    }


def _spend(archive: Archive) -> Rows:
    """Only sums are stored: a single held-out call's size says something about its episode."""
    rows: dict[tuple[str, str], dict[str, Json]] = {}
    for charge in archive.charges():
        blank = {
            "role": charge.role,
            "model": charge.model,
            "input_tokens": 0,
            "output_tokens": 0,
            "usd": None,
            "calls": 0,
        }
        row = rows.setdefault((charge.role, charge.model), blank)
        row["calls"] += 1
        row["input_tokens"] += charge.cost.input_tokens
        row["output_tokens"] += charge.cost.output_tokens
        if charge.cost.usd is not None:
            row["usd"] = (row["usd"] or 0) + charge.cost.usd
    return [rows[key] for key in sorted(rows)]


def _audits(archive: Archive, part: Literal["findings", "sealed"]) -> Rows:
    return [
        {"study": audit.study, "candidate": audit.candidate, **finding.model_dump()}
        | dict.fromkeys(("split", "episode", "trial"))
        for audit in archive.audits.values()
        for finding in getattr(audit, part)
    ]


def _search_tables(archive: Archive) -> dict[str, Rows]:
    current = archive.study.id if archive.studies else None
    return {
        "studies": [
            study.model_dump(include={"id", "model", "sandbox", "enforces"})
            | {"current": study.id == current, "direction": study.scale.direction if study.scale else "max"}
            for study in archive.studies.values()
        ],
        "candidates": [
            archive.candidates[identifier].model_dump(exclude={"type", "tree", "at", "folder", "base"})
            | standing.model_dump(include={"study", "status", "reason"})
            | {"created": archive.candidates[identifier].at.replace(tzinfo=None)}
            for (_, identifier), standing in archive.standings.items()
        ],
        "findings": _audits(archive, "findings"),
        "imports": [
            {"name": record.name, "trace": trace, "format": record.format, "score": score}
            for record in archive.imports
            for trace, score in record.traces.items()
        ],
        "iterations": [
            iteration.model_dump(include={"number", "study", "proposer", "files_read", "failure", "evidence"})
            | {"proposals": len(iteration.drafts)}
            for iteration in archive.iterations
        ],
    }


def _user_tables(archive: Archive) -> dict[str, Rows]:
    looks = archive.all_looks.values()
    return {
        "spend": _spend(archive),
        "promotions": [
            verdict.model_dump(exclude={"blocked", "cause"})
            | {"study": look.study, "look": look.number, "incumbent": look.incumbent}
            | {"winner": verdict.candidate == look.winner, "reuse": look.reuse}
            for look in looks
            for verdict in look.verdicts
        ],
        "activations": [
            record.model_dump(include={"study", "how", "reason"})
            | {"candidate": record.stack[-1] if record.stack else None, "created": record.at.replace(tzinfo=None)}
            for record in archive.activations
        ],
        "controls": [
            control.model_dump(include={"study", "kind", "setting"})
            | control.verdict.model_dump(include={"candidate", "delta", "low", "high", "n"})
            | {"score": control.ours.score, "seed_score": control.theirs.score}
            | {"tokens": control.ours.tokens, "seed_tokens": control.theirs.tokens}
            for control in {control.key: control for control in archive.controls.read()}.values()
        ],
        "selection_totals": [
            totals.model_dump(exclude={"floor", "metrics", "datasets"})
            | {"study": view.study.id, "candidate": candidate.id}
            for view in map(archive.within, archive.studies.values())
            for candidate in (view.in_study() if view.study.selection_episodes else [])
            # A part of the runs would give away single scores, as they come in.
            if (totals := view.totals(candidate, "selection")).episodes
            == len(view.study.selection_episodes) * view.study.trials
        ],
        "heldout_totals": [
            totals.model_dump(exclude={"floor", "metrics", "datasets"})
            | {"study": look.study, "look": look.number, "candidate": candidate}
            for look in looks
            for candidate, totals in look.totals.items()
        ],
    }


def _counted_findings(archive: Archive) -> Rows:
    """Counts only: a finding's detail says something about its episode."""
    counts = Counter(
        (result.study, result.candidate, result.split, kind)
        for key in archive.all_results
        if key[2] in SEALED and key[0] in archive.studies
        for result in archive.all_results[key].values()
        for kind in sorted({finding.kind for finding in result.findings})
    )
    return [
        {"study": study, "candidate": candidate, "kind": kind, "detail": f"in {count} sealed runs"}
        | {"split": split, "episode": None, "trial": None}
        for (study, candidate, split, kind), count in counts.items()
    ]
