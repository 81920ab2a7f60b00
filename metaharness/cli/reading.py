"""The commands that read the archive. They work during a search."""

import json
import math
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from metaharness.core.errors import UserError

if TYPE_CHECKING:
    from metaharness.project.state import Project


class Form(StrEnum):
    table = "table"
    json = "json"


class TraceForm(StrEnum):
    table = "table"
    json = "json"
    atif = "atif"


Format = Annotated[Form, Option("--format")]
Name = Annotated[str, Argument(metavar="C", help="An id, a name, best or promoted.", show_default=False)]
Unseal = Annotated[bool, Option("--unseal", help="Show held-out episodes too. This is recorded.")]


def open_project() -> "Project":
    from metaharness.archive.database import restore
    from metaharness.project.state import Project

    project = Project(Path())
    if not project.layout.database.exists():
        restore(project.layout)
    return project


def finite(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    if isinstance(value, dict):
        return {str(key): finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(finite(value), indent=2, default=str))


def list_(
    tree: Annotated[bool, Option("--tree", help="Draw each under its parent.")] = False, form: Format = Form.table
) -> None:
    """List the candidates."""
    from metaharness.report import lineage, terminal, views

    project = open_project()
    rows = views.list_rows(project.archive(), project.config.search.objectives)
    if form == Form.json:
        print_json([row for _, row in lineage.as_tree(rows)] if tree else rows)
    else:
        (terminal.print_tree if tree else terminal.print_candidates)(rows)


def frontier(form: Format = Form.table) -> None:
    """List the candidates that none beats on every objective."""
    from metaharness.report import terminal, views

    project = open_project()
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

    archive = open_project().archive()
    details = views.details(archive, archive.find(name), unseal=unseal)
    if unseal:
        archive.unseal(f"show {name}")
    if form == Form.json:
        print_json(details)
    else:
        terminal.print_details(details, episodes=episodes or unseal)


def trace(
    name: Name,
    episode: Annotated[str, Argument(metavar="EPISODE", help="An episode's id, or its start.")],
    trial: Annotated[int, Option(metavar="N")] = 0,
    form: Annotated[TraceForm, Option("--format")] = TraceForm.table,
    playback: Annotated[bool, Option("--playback", help="Print the world's own record, as JSON lines.")] = False,
    unseal: Unseal = False,
) -> None:
    """Show what a candidate did on one episode."""
    from metaharness.archive.playbacks import read_playback
    from metaharness.report import terminal, views

    archive = open_project().archive()
    candidate = archive.find(name)
    run = views.find_run(archive, candidate, episode, trial, unseal=unseal)
    events = archive.trace(run)
    recording = read_playback(archive.layout, run) if playback else b""
    if unseal:
        archive.unseal(f"trace {name} {episode}")
    if playback:
        print(recording.decode(), end="")
    elif form == TraceForm.atif:
        from metaharness.exchange.atif import write_atif

        print_json(write_atif(events, run, candidate, archive.study.model))
    else:
        (print_json if form == TraceForm.json else terminal.print_trace)(events)


def diff(
    a: Annotated[str, Argument(metavar="A")],
    b: Annotated[str, Argument(metavar="B")],
    stat: Annotated[bool, Option("--stat", help="The short form.")] = False,
    episode: Annotated[str | None, Option(metavar="ID", help="Align the two traces of this episode.")] = None,
    trial: Annotated[int, Option(metavar="N")] = 0,
    form: Format = Form.table,
    unseal: Unseal = False,
) -> None:
    """Show how two candidates differ, in what they do and in their source."""
    from metaharness.report import differences, views

    if episode is None and (trial or unseal):
        raise UserError("--trial and --unseal are about one episode", "Name it with --episode.")
    archive = open_project().archive()
    pair = archive.find(a), archive.find(b)
    difference = views.difference(archive, *pair)
    if episode is not None:
        difference["traces"] = views.alignment(archive, *pair, episode, trial, unseal=unseal)
        if unseal:
            archive.unseal(f"diff {a} {b} --episode {episode}")
    if form == Form.json:
        print_json(difference)
    else:
        (differences.print_difference if episode is None else differences.print_alignment)(difference, short=stat)


def report(
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=".html, .md or .json")] = None,
) -> None:
    """Show the held-out report, or write it to a file."""
    from metaharness.report import heldout, overview, pages, printing, terminal

    project = open_project()
    if output:
        pages.write_report(overview.full_report(project.archive(), project.config), output, project.data_paths())
        project.seed_folders.keep_out(output)
        printing.say(f"Wrote {output}.")
    else:
        terminal.print_report(heldout.build_report(project.archive(), project.config))


def view(
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="8642 or the next free one; 0 is any.")
    ] = None,
    open_: Annotated[bool, Option("--open", help="Open it in a browser.")] = False,
) -> None:
    """Serve the report, the traces and SQL to your browser, live during a search."""
    import webbrowser

    from metaharness.project.state import Project
    from metaharness.viewer.server import serve

    def ready(address: str) -> None:
        print(f"Serving {address} until Ctrl-C.", flush=True)
        if open_:
            webbrowser.open(address)

    serve(Project(Path()), port, ready)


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
    from metaharness.core.text import safe
    from metaharness.project import exchange
    from metaharness.report import views
    from metaharness.report.printing import say
    from metaharness.report.terminal import print_review
    from metaharness.report.verdict import provenance_of_proof

    if (folder is None) == (patch is None):
        raise UserError("export needs either a folder or --patch FILE", f"Try: metaharness export {name} exported")
    project = open_project()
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
    if proven := provenance_of_proof(archive, archive.find(name)):
        say(proven)
    for against, found in views.reviews(archive, archive.find(name)).items():
        print_review(found, against)


COMMANDS = (list_, frontier, show, trace, diff, report, view, export)
