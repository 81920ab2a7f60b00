"""The held-out report: the verdict first, then what a sceptic would ask. Totals only."""

import json
import re
from collections import defaultdict
from pathlib import Path

from metaharness import amounts
from metaharness.archive.store import Archive
from metaharness.config import Config
from metaharness.errors import UserError
from metaharness.records import Candidate, Cost, Json, Look
from metaharness.report.views import Row, difference, frontier_rows
from metaharness.resources import template
from metaharness.sandboxes.base import GUARANTEES
from metaharness.trees import write_atomically

Grid = tuple[list[str], list[list[str]]]  # a table's headings and cells
_TESTS = {"mcnemar": "exact McNemar test", "betting": "betting test"}


def build_report(archive: Archive, config: Config) -> Row:
    study, promoted = archive.study, archive.promoted
    looks = [look for look in archive.looks if look.verdicts]
    spend: dict[tuple[str, str], Cost] = defaultdict(Cost)
    for charge in archive.charges():
        spend[charge.role, charge.model] += charge.cost
    return {
        "summary": _summary(archive, looks),
        "promoted": promoted.id if promoted else None,
        "looks": [_look(archive, look) for look in reversed(looks)],
        "caveats": _caveats(archive, looks),
        "frontier": frontier_rows(archive, config.search.objectives),
        "spend": [{"role": role, "model": model, **cost.model_dump()} for (role, model), cost in sorted(spend.items())],
        "changes": difference(archive, archive.seed, promoted)["files"] if promoted and archive.seed else [],
        "study": study.model_dump(include={"id", "model", "sandbox", "enforces", "trials"})
        | {"search_episodes": len(study.search_episodes), "candidates": len(archive.enrolled())},
    }


def _look(archive: Archive, look: Look) -> Row:
    def entry(identifier: str) -> Row:
        candidate = archive.candidates[identifier]
        return {
            "id": identifier,
            "name": candidate.name,
            "search_score": archive.totals(candidate).score,
            **look.totals[identifier].model_dump(exclude={"floor"}),
            "setup_tokens": archive.setup_cost(candidate).tokens,
        }

    return {
        "look": look.number,
        "winner": look.winner,
        "incumbent": entry(look.incumbent),
        "finalists": [entry(v.candidate) | v.model_dump(exclude={"candidate"}) for v in look.verdicts],
    }


def _label(candidate: Candidate) -> str:
    return f"{candidate.name} ({candidate.id})"


def _summary(archive: Archive, looks: list[Look]) -> str:
    if not looks:
        return "Nothing is promoted: no candidate has finished the held-out episodes."
    look = looks[-1]
    verdict = max(look.verdicts, key=lambda verdict: (verdict.candidate == look.winner, verdict.delta))
    ours, theirs = (_label(archive.candidates[name]) for name in (verdict.candidate, look.incumbent))
    scores = [show_score(look.totals[name].score) for name in (verdict.candidate, look.incumbent)]
    figures = (
        f"{ours} scores {scores[0]} against {scores[1]} for {theirs} on held-out episodes, a difference of "
        f"{verdict.delta:+.3f} (interval {verdict.low:+.3f} to {verdict.high:+.3f})."
    )
    if look.winner:
        return f"Promoted: {figures}"
    stays = f"{theirs} stays promoted" if archive.promoted else "Nothing is promoted"
    finding = "worse" if verdict.verdict == "rejected" else "not shown to be better"
    return f"{stays}. The best finalist is {finding}: {figures}"


def _caveats(archive: Archive, looks: list[Look]) -> list[str]:
    study, unsealings = archive.study, archive.unsealings()
    notes = list(study.caveats)
    if lacking := [name for name in GUARANTEES if name not in study.enforces]:
        seal = " A harness or a proposer could have read the held-out data." if "files" in lacking else ""
        notes.append(f"The {study.sandbox} sandbox does not confine: {', '.join(lacking)}.{seal}")
    for identifier in dict.fromkeys(name for look in looks for name in look.finalists):
        candidate = archive.candidates[identifier]
        if found := archive.findings(candidate, "search") + archive.findings(candidate, "heldout"):
            kinds = ", ".join(f"{kind} in {count} runs" for kind, count in found.items())
            notes.append(f"{_label(candidate)} may have swayed its grader: {kinds}. See the `findings` view.")
        if any(ancestor.origin == "submit" for ancestor in archive.lineage(candidate)):
            how = "was" if candidate.origin == "submit" else "builds on a candidate that was"
            notes.append(f"{_label(candidate)} {how} submitted by hand, so the seal could not be enforced for it.")
        if unsealings and unsealings[0].at < candidate.at:
            notes.append(f"{_label(candidate)} was made after held-out was unsealed, so the seal does not cover it.")
    if count := sum(len(record.traces) for record in archive.imports):
        notes.append(f"Proposers could read {count} imported transcripts, checked for quoted held-out inputs only.")
    if unsealings:
        notes.append(
            f"Held-out episodes were unsealed {len(unsealings)} time(s), first on {unsealings[0].at:%Y-%m-%d}."
        )
    if looks and looks[-1].number > 1:
        notes.append(f"This is look {looks[-1].number} at held-out, which reuses episodes; each look is stricter.")
    if looks and (unavailable := sum(totals.unavailable for totals in looks[-1].totals.values())):
        notes.append(f"{unavailable} held-out runs were unavailable. Each verdict holds however they would have gone.")
    if archive.looks and not archive.looks[-1].verdicts:
        notes.append("A look at held-out is unfinished; `metaharness heldout` finishes it.")
    return notes


def show_score(score: float | None) -> str:
    return "" if score is None else f"{score:.3f}"


def look_grid(look: Row) -> Grid:
    rows = []
    for entry in (*look["finalists"], look["incumbent"]):
        cells = [f"{entry['id']} {entry['name']}", show_score(entry["search_score"]), show_score(entry["score"])]
        if "verdict" in entry:
            runner_up = entry["verdict"] == "promoted" and entry["id"] != look["winner"]
            cells += [f"{entry['delta']:+.3f}", f"{entry['low']:+.3f} to {entry['high']:+.3f}", f"{entry['p']:.2g}"]
            verdict = "runner-up" if runner_up else entry["verdict"]
        else:
            cells, verdict = [*cells, "", "", ""], "incumbent"
        rows.append([*cells, f"{entry['tokens']:,.0f}", verdict])
    return ["candidate", "search", "held-out", "gain", "interval", "p", "tokens", "verdict"], rows


def look_method(look: Row) -> str:
    first, count = look["finalists"][0], len(look["finalists"])
    tests = " or ".join(dict.fromkeys(_TESTS[finalist["basis"]] for finalist in look["finalists"]))
    coverage = 100 * (1 - 2 * first["alpha"] * count)
    return (
        f"Look {look['look']}: a one-sided {tests} on {first['n']} paired units; promoted at p <= "
        f"{first['alpha']:.3g}. The intervals hold together with {coverage:.6g}% confidence."
        + " A runner-up passed too, with a lower held-out score than the winner."
        * (sum(finalist["verdict"] == "promoted" for finalist in look["finalists"]) > 1)
    )


def spend_grid(report: Row) -> Grid:
    rows = [
        [
            row["role"],
            row["model"],
            f"{row['input_tokens']:,}",
            f"{row['output_tokens']:,}",
            amounts.show_dollars(row["usd"]),
        ]
        for row in report["spend"]
    ]
    return ["role", "model", "input tokens", "output tokens", "cost"], rows


def frontier_grid(report: Row) -> Grid:
    rows = [
        [f"{row['id']} {row['name']}", show_score(row["score"]), f"{row['tokens']:,.0f}", row["hypothesis"]]
        for row in report["frontier"]
    ]
    return ["candidate", "search score", "tokens", "hypothesis"], rows


def _markdown(text: Json) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(text).split()))


def write_report(report: Row, path: Path) -> None:
    suffix = path.suffix.lower()
    if path.is_dir() or path.parent.is_file():
        raise UserError("cannot be a file", "Name a file in a folder.", where=path)
    if suffix not in (".html", ".md", ".json"):
        raise UserError("is not a report format", "End the file's name in .html, .md or .json.", where=path)
    write_atomically(path, render_report(report, suffix).encode())


def render_report(report: Row, suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(report, indent=2, ensure_ascii=False) + "\n"
    patch = "".join(change["patch"] for change in report["changes"])
    return template(f"report{suffix}").render(
        report=report,
        looks=[(look_grid(look), look_method(look)) for look in report["looks"]],
        frontier=frontier_grid(report),
        spend=spend_grid(report),
        patch=patch,
        fence="`" * (1 + max(map(len, re.findall("`+", patch + " ``")))),
        plain=_markdown,
    )
