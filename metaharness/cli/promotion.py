"""The commands that decide whether a gain is real, and whether a candidate ships."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from metaharness.cli.common import Format, FormatOption, current_project, logged, print_json
from metaharness.cli.search import print_outcome


def heldout(
    candidates: Annotated[
        list[str] | None, Argument(metavar="C", help="The candidates. By default, the best of the frontier.")
    ] = None,
) -> None:
    """Test candidates on the held-out episodes, and promote a winner.

    Each such test is called a look. Every further look at the same episodes makes promotion harder, so look once.
    """
    project = current_project()
    with logged(project.folder):
        outcome = project.heldout(*(candidates or ()))
    print_outcome(project, outcome)


def promote(
    candidate: Annotated[
        str | None, Argument(metavar="C", help="The candidate. By default, the one that waits for approval.")
    ] = None,
    rollback: Annotated[bool, Option("--rollback", help="Return to the candidate that was promoted before.")] = False,
    override: Annotated[
        str | None,
        Option(metavar="REASON", help="Promote it although it has memorised episodes. The reason is recorded."),
    ] = None,
) -> None:
    """Approve a proven candidate, or roll a promotion back."""
    from metaharness.report.renderers import console, terminal

    project = current_project()
    with logged(project.folder):
        outcome = project.promote(candidate, rollback=rollback, override=override)
    change = project.difference(outcome.replaced or "seed", outcome.promoted or "seed")
    before = change.a
    after = change.b
    console.say(f"{after.name} ({after.id}) is now the incumbent, in place of {before.name} ({before.id}).")
    terminal.print_review(change.review, before.name)


def controls(
    candidate: Annotated[
        str | None, Argument(metavar="C", help="The candidate. By default, the last held-out winner.")
    ] = None,
) -> None:
    """Test a winner at equal cost, and on other models and datasets.

    The first control lets the seed vote among several answers, at the winner's cost. In a task with worlds or
    folders, the model selects the best of the seed's attempts instead. The others are those that you list under
    [controls].
    """
    from metaharness.report.renderers import terminal

    project = current_project()
    with logged(project.folder):
        results = project.controls(candidate)
    terminal.print_controls(results)


def check(
    candidate: Annotated[
        str | None, Argument(metavar="C", help="A candidate. By default, the harness in the working tree.")
    ] = None,
    against: Annotated[str | None, Option(metavar="REF", help="The baseline: a git ref or a candidate.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Run the harness on this model. The baseline keeps its own.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Also write the result here, as Markdown.")
    ] = None,
    output_format: FormatOption = Format.table,
) -> None:
    """Check that a change has not made the harness worse, as in CI.

    Both versions run on the search episodes, and the held-out ones are not used. The exit status is 1 if the change is
    shown to be worse, or if the comparison could not be made.
    """
    from metaharness.report.renderers.terminal import print_check

    project = current_project()
    with logged(project.folder):
        result = project.check(candidate, against=against, model=model, output=output)
    if output_format == Format.json:
        print_json(result.to_json())
    else:
        print_check(result)
    raise Exit(0 if result.verdict.status == "passed" else 1)


def retire(
    leaked: Annotated[
        bool, Option("--leaked", help="Retire the episodes that a proposer can read, in place of the used ones.")
    ] = False,
) -> None:
    """Replace used held-out episodes with unused ones.

    Each test on the same held-out episodes makes promotion harder. Fresh episodes start again at full strength.
    Retiring cannot be undone.
    """
    from metaharness.report.renderers.console import say

    project = current_project()
    with logged(project.folder):
        result = project.retire(leaked=leaked)
    say(f"Episodes retired: {result.retired:,}.")
    say(f"Held-out now has {result.heldout:,} episodes, of which {result.unused:,} are unused.")
