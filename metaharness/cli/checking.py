"""The commands that decide how far a result can be trusted, and whether it ships."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from metaharness.cli.reading import Form, Format, Name, print_json
from metaharness.core.errors import UserError

_SHOWN = 50


def doctor(form: Format = Form.table) -> None:
    """Check the set-up, what the budget buys, and the smallest gain that held-out can show."""
    from metaharness.cli.progress import Progress
    from metaharness.project.doctor import diagnose
    from metaharness.project.state import Project
    from metaharness.report.printing import print_facts

    with Progress() as progress:
        found = diagnose(Project(Path(), progress))
    if form == Form.json:
        print_json(asdict(found) | {"failures": list(found.failures)})
    else:
        print_facts((name, "PROBLEM: " * (name in found.failures) + text) for name, text in found.checks.items())
    raise Exit(max(found.failures.values(), default=0))


def check(
    name: Annotated[
        str | None, Argument(metavar="[C]", help="A candidate. By default, the working tree's harness.")
    ] = None,
    against: Annotated[str | None, Option(metavar="REF", help="The baseline: a git ref or a candidate.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Run C on this model, and the baseline as it is.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write Markdown here too.")] = None,
    form: Format = Form.table,
) -> None:
    """Compare a harness with a baseline on the search episodes, and exit 1 if it is shown to be worse."""
    from metaharness.cli.progress import Progress
    from metaharness.project.check import run_check
    from metaharness.project.state import Project
    from metaharness.report.check import as_json, print_check

    with Progress() as progress:
        result = run_check(Project(Path(), progress), name, against, model, output)
    if form == Form.json:
        print_json(as_json(result))
    else:
        print_check(result)
    raise Exit(0 if result.verdict.status == "passed" else 1)


def promote(
    name: Annotated[str | None, Argument(metavar="[C]", help="By default, the one that waits.")] = None,
    rollback: Annotated[bool, Option("--rollback", help="Return to what was promoted before.")] = False,
    override: Annotated[str | None, Option(metavar="REASON", help="Despite memorising. This is recorded.")] = None,
) -> None:
    """Promote a proven candidate, or roll back."""
    from metaharness.project import promotion
    from metaharness.project.state import Project
    from metaharness.report import printing, terminal, views

    project = Project(Path())
    before, after = promotion.promote(project, name, override, rollback=rollback)
    printing.say(f"{views.label(after)} is now the incumbent, in place of {views.label(before)}.")
    terminal.print_review(views.difference(project.archive(), before, after)["review"], before.name)


def controls(name: Annotated[str | None, Argument(metavar="[C]", help="By default, the winner.")] = None) -> None:
    """Set a winner against the seed at equal cost, and on other models and datasets."""
    from metaharness.cli.progress import Progress
    from metaharness.project.promotion import run_controls
    from metaharness.project.state import Project
    from metaharness.report import heldout, terminal

    with Progress() as progress:
        project = Project(Path(), progress)
        run_controls(project, name)
    terminal.print_controls(heldout.build_report(project.archive(), project.config))


def compare(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Projects' folders.", show_default=False)],
    form: Format = Form.table,
) -> None:
    """Put several searches side by side, by evaluations and by dollars."""
    from metaharness.archive.layout import FOLDER
    from metaharness.archive.store import Archive
    from metaharness.report import comparison, printing

    archives = {str(folder): Archive(folder / FOLDER) for folder in folders}
    if empty := [name for name, archive in archives.items() if not archive.studies]:
        raise UserError("holds no search", "Name folders in which `metaharness search` has run.", where=empty[0])
    compared = comparison.compare(archives)
    if form == Form.json:
        print_json(compared)
        return
    for title, grid in comparison.grids(compared):
        printing.say(title) if title else None
        printing.print_table(*grid)
        printing.say()
    for note in compared["notes"]:
        printing.say(f"Note: {note}", "yellow")


def replay(
    name: Name,
    episode: Annotated[
        str, Argument(metavar="[EPISODE]", help="By default, every search episode.", show_default=False)
    ] = "",
    form: Format = Form.table,
) -> None:
    """Run a candidate again on its recorded model replies, and name the first step that differs."""
    from metaharness.cli.progress import Progress
    from metaharness.project.integrity import replay_candidate
    from metaharness.project.state import Project
    from metaharness.report.printing import print_facts, say

    with Progress() as progress:
        count, differences = replay_candidate(Project(Path(), progress), name, episode)
    if form == Form.json:
        print_json({"replayed": count, "differences": list(map(asdict, differences))})
    else:
        say(f"Replayed {count} runs at no cost: {len(differences) or 'none'} differ.", "bold")
        for found in differences[:5]:
            say(f"\n{found.episode}, trial {found.trial}: step {found.step} ({found.kind}) differs in {found.field}")
            print_facts([("  recorded", found.recorded or '""'), ("  replayed", found.replayed or '""')])
    raise Exit(int(bool(differences)))


def verify(
    no_regrade: Annotated[bool, Option("--no-regrade", help="For a grader that is random or costs money.")] = False,
    form: Format = Form.table,
) -> None:
    """Check the archive's hashes, scores, verdicts and seal."""
    from metaharness.cli.progress import Progress
    from metaharness.project import integrity
    from metaharness.project.state import Project
    from metaharness.report.printing import say

    with Progress() as progress:
        faults, counts = integrity.verify(Project(Path(), progress), regrade=not no_regrade)
    if form == Form.json:
        print_json({"faults": faults, "checked": counts})
    else:
        for fault in faults[:_SHOWN]:
            say(fault, "red")
        checked = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        say(f"{f'Faults: {len(faults):,}' if faults else 'The archive is sound'}. Checked: {checked}.", "bold")
    raise Exit(int(bool(faults)))


COMMANDS = (doctor, check, promote, controls, compare, replay, verify)
