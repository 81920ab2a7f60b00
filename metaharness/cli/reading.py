"""The commands that read the archive. They work during a search."""

import itertools
import json
import math
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from metaharness.errors import UserError

if TYPE_CHECKING:
    from metaharness.archive.store import Archive
    from metaharness.project import Project
    from metaharness.records import Candidate


class Form(StrEnum):
    table = "table"
    json = "json"


class RowsForm(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class TraceForm(StrEnum):
    table = "table"
    json = "json"
    atif = "atif"


Format = Annotated[Form, Option("--format")]
Name = Annotated[str, Argument(metavar="C", help="An id, a name, best or promoted.", show_default=False)]
Unseal = Annotated[bool, Option("--unseal", help="Show held-out episodes too. This is recorded.")]


def _project() -> "Project":
    from metaharness.archive.database import restore
    from metaharness.project import Project

    project = Project(Path())
    if not project.layout.database.exists():
        restore(project.layout)
    return project


def _find(name: str, unsealing: str | None) -> "tuple[Archive, Candidate]":
    archive = _project().archive()
    candidate = archive.find(name)
    if unsealing:
        archive.unseal(unsealing)
    return archive, candidate


def _finite(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2, default=str))


def _cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(_finite(value), ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="DuckDB SQL; SHOW TABLES lists the views.")],
    form: Annotated[RowsForm, Option("--format")] = RowsForm.table,
    unseal: Unseal = False,
) -> None:
    """Query the archive."""
    from metaharness.archive.layout import FOLDER, Layout, project_root
    from metaharness.archive.query import run_if_current
    from metaharness.text import csv_line, safe, spreadsheet

    table = None if unseal else run_if_current(Layout(project_root(Path()) / FOLDER), query)
    table = table or _project().sql(query, unseal=unseal)
    if form == RowsForm.json:
        names: list[str] = []
        for name in table.columns:  # a join can repeat a name, and an object cannot
            suffixed = (f"{name}_{n}" for n in itertools.count(1) if f"{name}_{n}" not in [*names, *table.columns])
            names.append(next(suffixed) if name in names else name)
        print_json([dict(zip(names, row, strict=True)) for row in table.rows])
    elif form == RowsForm.csv:
        shown = safe if sys.stdout.isatty() else str
        for row in [table.columns, *table.rows]:
            sys.stdout.write(csv_line([str(v) if isinstance(v, float) else shown(spreadsheet(_cell(v))) for v in row]))
    else:
        from metaharness.report.printing import print_table

        cells = [
            [f"{v:.{6 if abs(v) < 1e5 else 15}g}" if isinstance(v, float) else _cell(v) for v in row]
            for row in table.rows
        ]
        print_table(table.columns, cells)


def list_(form: Format = Form.table) -> None:
    """List the candidates."""
    from metaharness.report import terminal, views

    project = _project()
    rows = views.list_rows(project.archive(), project.config.search.objectives)
    (print_json if form == Form.json else terminal.print_candidates)(rows)


def frontier(form: Format = Form.table) -> None:
    """List the candidates that none beats on every objective."""
    from metaharness.report import terminal, views

    project = _project()
    rows = views.frontier_rows(project.archive(), project.config.search.objectives)
    (print_json if form == Form.json else terminal.print_candidates)(rows)


def show(
    name: Name,
    episodes: Annotated[bool, Option("--episodes", help="List every episode.")] = False,
    form: Format = Form.table,
    unseal: Unseal = False,
) -> None:
    """Show one candidate."""
    from metaharness.report import terminal, views

    archive, candidate = _find(name, unsealing=f"show {name}" if unseal else None)
    details = views.details(archive, candidate, unseal=unseal)
    if form == Form.json:
        print_json(details)
    else:
        terminal.print_details(details, episodes=episodes or unseal)


def trace(
    name: Name,
    episode: Annotated[str, Argument(metavar="EPISODE", help="An episode's id, or its start.")],
    trial: Annotated[int, Option(metavar="N")] = 0,
    form: Annotated[TraceForm, Option("--format")] = TraceForm.table,
    unseal: Unseal = False,
) -> None:
    """Show what a candidate did on one episode."""
    from metaharness.report import terminal, views

    archive, candidate = _find(name, unsealing=f"trace {name} {episode}" if unseal else None)
    run = views.find_run(archive, candidate, episode, trial, unseal=unseal)
    if form == TraceForm.atif:
        from metaharness.exchange.atif import write_atif

        print_json(write_atif(archive.trace(run), run, candidate, archive.study.model))
    else:
        (print_json if form == TraceForm.json else terminal.print_trace)(archive.trace(run))


def diff(
    a: Annotated[str, Argument(metavar="A")], b: Annotated[str, Argument(metavar="B")], form: Format = Form.table
) -> None:
    """Show how two candidates differ."""
    from metaharness.report import terminal, views

    archive = _project().archive()
    difference = views.difference(archive, archive.find(a), archive.find(b))
    (print_json if form == Form.json else terminal.print_difference)(difference)


def report(
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=".html, .md or .json")] = None,
) -> None:
    """Show the held-out report, or write it to a file."""
    from metaharness.report import heldout, printing, terminal

    project = _project()
    content = heldout.build_report(project.archive(), project.config)
    if output:
        heldout.write_report(content, output)
        project.seed_folder.keep_out(output)
        printing.say(f"Wrote {output}.")
    else:
        terminal.print_report(content)


def export(
    name: Name,
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="For the harness, its provenance and evidence.")
    ] = None,
    patch: Annotated[
        Path | None, Option(metavar="FILE", help="Its changes to the seed, for git apply; - prints them.")
    ] = None,
) -> None:
    """Write a candidate out, as a bundle that runs alone or as a patch."""
    from metaharness.operations import exchange
    from metaharness.report import views
    from metaharness.report.printing import say
    from metaharness.report.terminal import print_review
    from metaharness.text import safe

    if (folder is None) == (patch is None):
        raise UserError("export needs either a folder or --patch FILE", f"Try: metaharness export {name} exported")
    project = _project()
    if folder:
        candidate = exchange.export(project, name, folder)
        say(f"Wrote {candidate.name} ({candidate.id}) to {folder}.")
    elif patch == Path("-"):
        data = exchange.patch_of(project, name)
        sys.stdout.buffer.write(safe(data.decode(errors="replace")).encode() if sys.stdout.isatty() else data)
        return
    elif patch:
        top = exchange.save_patch(project, name, patch)
        # Anywhere else, git passes over the paths outside its folder, and says nothing.
        where = ["apply", patch] if top == Path.cwd().resolve() else ["-C", top, "apply", patch.resolve()]
        say(f"Wrote {patch}. Apply it with: git {shlex.join(map(str, where))}", verbatim=True)
    archive = project.archive()
    for against, found in views.reviews(archive, archive.find(name)).items():
        print_review(found, against)


COMMANDS = (sql, list_, frontier, show, trace, diff, report, export)
