"""The commands that check an archive's results without calling a model."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from metaharness.cli.common import CandidateArgument, Format, FormatOption, current_project, interruptible, print_json
from metaharness.project.results import ReplayResult, VerifyResult

_MAX_FAULTS_SHOWN = 50
_MAX_DIFFERENCES_SHOWN = 5


def verify(
    no_regrade: Annotated[
        bool, Option("--no-regrade", help="Do not grade the answers again. Use it if the grader is random or paid.")
    ] = False,
    output_format: FormatOption = Format.table,
) -> None:
    """Check that the stored scores and verdicts are intact.

    It checks the archive's hashes, grades the stored answers again, recomputes the verdicts, and looks for held-out
    episodes that have leaked. The exit status is 1 if it finds a fault.
    """
    with interruptible():
        result = current_project().verify(regrade=not no_regrade)
    if output_format == Format.json:
        print_json(asdict(result))
    else:
        _print_verification(result)
    raise Exit(1 if result.faults else 0)


def _print_verification(result: VerifyResult) -> None:
    from metaharness.report.renderers.console import say

    for fault in result.faults[:_MAX_FAULTS_SHOWN]:
        say(fault, "red")
    finding = f"Faults: {len(result.faults):,}" if result.faults else "The archive is sound"
    say(f"{finding}.", "bold")
    for what, count in result.checked.items():
        say(f"  {what.replace('on the search side', 'that a proposer can read')}: {count:,}")
    if "scores recomputed" not in result.checked:
        say(
            "No answer was graded again. That step is left out with --no-regrade, for a judge or a world, and if the "
            "grader has changed."
        )


def replay(
    candidate: CandidateArgument,
    episode: Annotated[
        str,
        Argument(metavar="EPISODE", help="An episode's id. By default, every search episode.", show_default=False),
    ] = "",
    output_format: FormatOption = Format.table,
) -> None:
    """Run a candidate again on its recorded model replies.

    It costs nothing, and names the first step that differs from the recorded trace. The exit status is 1 if one does.
    """
    with interruptible():
        result = current_project().replay(candidate, episode)
    if output_format == Format.json:
        print_json(asdict(result))
    else:
        _print_replay(result)
    raise Exit(1 if result.differences else 0)


def _print_replay(result: ReplayResult) -> None:
    from metaharness.report.renderers.console import print_facts, say

    say(f"Replayed {result.replayed} runs at no cost: {len(result.differences) or 'none'} differ.", "bold")
    for difference in result.differences[:_MAX_DIFFERENCES_SHOWN]:
        say("\n{episode}, trial {trial}: step {step} ({kind}) differs in {field}".format_map(difference))
        print_facts([(f"  {side}", difference[side] or '""') for side in ("recorded", "replayed")])
