"""The rows of the query layer's tables, for each audience."""

import json
from collections import Counter
from typing import Literal

from metaharness.archive.store import Archive
from metaharness.records import SEALED, Json, Result, as_text

# A proposer gets the search side, or of that the scores alone. A user also gets sealed totals, or the episodes too.
Audience = Literal["scores", "proposer", "user", "unsealed"]
Rows = list[dict[str, Json]]


def shown_results(archive: Archive, audience: Audience) -> list[Result]:
    """A control's runs belong to no study on record, and are in no view."""
    return [
        result
        for (study, _, split), found in archive.all_results.items()
        if study in archive.studies and (audience == "unsealed" or split not in SEALED)
        for result in found.values()
    ]


def without_details(reason: str) -> str:
    """An error's own words come from a trace, and a harness can put an episode in them."""
    return reason.partition(":")[0] if reason.startswith(("does not load", "failed all")) else reason


def tables(archive: Archive, audience: Audience) -> dict[str, Rows]:
    found = _search_tables(archive, shown_results(archive, audience))
    if audience == "scores":
        found["candidates"] = [row | {"reason": without_details(row["reason"])} for row in found["candidates"]]
        found["episodes"] = [row | {"answer": None, "error": None} for row in found["episodes"]]
        found["findings"] = [row | {"detail": None} for row in found["findings"]]
        found["imports"] = []
    if audience in ("user", "unsealed"):
        found["findings"] += _audits(archive, "sealed") + _counted_findings(archive) * (audience == "user")
        found |= _user_tables(archive)
    return found


def _audits(archive: Archive, part: Literal["findings", "sealed"]) -> Rows:
    return [
        {"study": audit.study, "candidate": audit.candidate, **finding.model_dump()}
        | dict.fromkeys(("split", "episode", "trial"))
        for audit in archive.audits.values()
        for finding in getattr(audit, part)
    ]


def _search_tables(archive: Archive, results: list[Result]) -> dict[str, Rows]:
    current = archive.study.id if archive.studies else None
    shown = set(archive.study.search_episodes) if current else set()
    return {
        "studies": [
            study.model_dump(include={"id", "model", "sandbox", "enforces"}) | {"current": study.id == current}
            for study in archive.studies.values()
        ],
        "candidates": [
            archive.candidates[identifier].model_dump(exclude={"type", "tree", "at"})
            | standing.model_dump(include={"study", "status", "reason"})
            | {"created": archive.candidates[identifier].at.replace(tzinfo=None)}
            for (_, identifier), standing in archive.standings.items()
        ],
        "episodes": [
            result.model_dump(exclude={"tree", "metrics", "cost", "findings", "trace", "seal"})
            | result.cost.model_dump()
            | {
                "answer": None if result.answer is None else as_text(result.answer),
                "metrics": json.dumps(result.metrics),
                "current": result.study == current
                and result.trial < archive.study.trials
                and (result.split != "search" or result.episode in shown),
            }
            for result in results
        ],
        "findings": _audits(archive, "findings")
        + [
            result.model_dump(include={"study", "candidate", "split", "episode", "trial"}) | finding.model_dump()
            for result in results
            for finding in result.findings
        ],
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
        "charges": [
            charge.model_dump(include={"role", "model"}) | charge.cost.model_dump() for charge in archive.charges()
        ],
        "promotions": [
            verdict.model_dump(exclude={"blocked"})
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
            totals.model_dump(exclude={"floor", "metrics"}) | {"study": view.study.id, "candidate": candidate.id}
            for view in map(archive.within, archive.studies.values())
            for candidate in (view.enrolled() if view.study.selection_episodes else [])
            # A part of the runs would give away single scores, as they come in.
            if (totals := view.totals(candidate, "selection")).episodes
            == len(view.study.selection_episodes) * view.study.trials
        ],
        "heldout_totals": [
            totals.model_dump(exclude={"floor", "metrics"})
            | {"study": look.study, "look": look.number, "candidate": candidate}
            for look in looks
            for candidate, totals in look.totals.items()
        ],
    }


def _counted_findings(archive: Archive) -> Rows:
    """Counts only: a finding's detail says something about its episode."""
    counts = Counter(
        (result.study, result.candidate, result.split, kind)
        for key, found in archive.all_results.items()
        if key[2] in SEALED and key[0] in archive.studies
        for result in found.values()
        for kind in sorted({finding.kind for finding in result.findings})
    )
    return [
        {"study": study, "candidate": candidate, "kind": kind, "detail": f"in {count} sealed runs"}
        | {"split": split, "episode": None, "trial": None}
        for (study, candidate, split, kind), count in counts.items()
    ]
