"""The report as a file: HTML to send to a colleague, Markdown for a pull request, or JSON."""

import json
import re
from pathlib import Path

from metaharness.core import amounts
from metaharness.core.amounts import show_change, show_score
from metaharness.core.errors import UserError
from metaharness.core.records import Cost, Json
from metaharness.core.resources import template
from metaharness.core.text import markdown, safe, safe_json
from metaharness.core.trees import write_atomically
from metaharness.report import heldout, phrases
from metaharness.report.views import Grid, Row

_LISTED = 20  # rows of a table that can have hundreds


def write_report(report: Row, path: Path, data: list[Path]) -> None:
    suffix = path.suffix.lower()
    if path.resolve() in data:
        raise UserError("belongs to the task", "Name another file.", where=path)
    if path.is_dir() or path.parent.is_file():
        raise UserError("cannot be a file", "Name a file in a folder.", where=path)
    if suffix not in (".html", ".md", ".json"):
        raise UserError("is not a report format", "End the file's name in .html, .md or .json.", where=path)
    write_atomically(path, render_report(report, suffix).encode())


def render_report(report: Row, suffix: str) -> str:
    if suffix == ".json":
        return safe_json(json.dumps(report, indent=2, ensure_ascii=False)) + "\n"
    if suffix == ".md":
        return render("report.md", **parts(report), plain=markdown, fenced=fenced)
    return render("pages/report.html", **drawn(report, links=False))


def render(name: str, /, **values: Json) -> str:
    page = template(name).render(phrases=phrases, show_score=show_score, show_change=show_change, **values)
    return safe(page.replace("\r\n", "\n"))


def fenced(text: str, language: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text + " ``"))))
    return f"{fence}{language}\n{text}{fence}"


def parts(report: Row) -> Row:
    rows, difference = {row["id"]: row for row in report["candidates"]}, report["difference"]
    findings = [[f"{f['candidate']} {f['name']}", f["kind"], f["detail"]] for f in report["findings"]]
    return {
        "report": report,
        "looks": [(k, heldout.look_grid(k), heldout.look_method(k), heldout.look_reasons(k)) for k in report["looks"]],
        "datasets_grid": heldout.datasets_grid,
        "controls": heldout.controls_grid(report),
        "frontier": heldout.frontier_grid(report),
        "gains": _gains(report, rows),
        "ancestry": [rows[name] for name in report["ancestry"] if name in rows],
        "findings": (["candidate", "kind", "detail"], findings[: 5 * _LISTED]),
        "patch": "".join(change["patch"] for change in difference["files"]) if difference else "",
        "spend": heldout.spend_grid(report),
        "commands": "".join(f"{command:38} # {purpose}\n" for command, purpose in report["reproduce"]["commands"]),
        "clean": "The audit found no memorised episodes, and nothing in the runs of the frontier."
        * (report["unaudited"] < len(rows))
        + f" Not audited yet: {phrases.counted(report['unaudited'], 'candidate')}." * bool(report["unaudited"]),
        "listed": _LISTED,
    }


def drawn(report: Row, *, links: bool) -> Row:
    from metaharness.report.figures import Figures  # Matplotlib is slow to load

    return parts(report) | {"figures": Figures(report, links=links), "links": links, "tiles": _tiles(report)}


def _gains(report: Row, rows: dict[str, Row]) -> Grid:
    """The points at which the best score rose."""
    firsts = {point["best"]: point for point in reversed(report["curve"])}
    cells = [
        [
            f"{point['candidate']} {rows[point['candidate']]['name']}",
            show_score(point["best"]),
            f"{point['tokens']:,}",
            amounts.show_dollars(point["usd"]),
        ]
        for point in sorted(firsts.values(), key=lambda point: point["evaluations"])
    ]
    return ["candidate", "best search score", "tokens so far", "cost so far"], cells


def _tiles(report: Row) -> list[tuple[str, str, str]]:
    """A heading, a figure and a remark each."""
    found = []
    proven = report["promoted"] or report["waiting"]
    for look in report["looks"]:
        if winner := next((finalist for finalist in look["finalists"] if finalist["id"] == proven), None):
            old = look["incumbent"]
            found = [("Held-out score", show_score(winner["score"]), f"{show_score(old['score'])} for {old['name']}")]
            if winner["tokens"] or old["tokens"]:
                found.append(
                    ("Tokens per episode", f"{winner['tokens']:,.0f}", f"{old['tokens']:,.0f} for {old['name']}")
                )
            break
    costs = (Cost(**{key: row[key] for key in Cost.model_fields}) for row in report["spend"])
    spent, scored = sum(costs, Cost()), sum(row["score"] is not None for row in report["candidates"])
    return [
        *found,
        ("Candidates", f"{len(report['candidates']):,}", f"{scored:,} scored in full"),
        ("Spent", amounts.show_dollars(spent.usd), f"{spent.tokens:,} tokens"),
    ]
