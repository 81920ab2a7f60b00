"""The command that lets a candidate run for as long as it likes."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_WIDTH = 200


def _gist(event: dict[str, Any]) -> str:
    from metaharness.core.records import as_text
    from metaharness.report.phrases import one_line

    match event["kind"]:
        case "answer":
            return f"answer: {as_text(event['answer'])}"
        case "model":
            said = event.get("error") or event["reply"].get("text") or as_text(event["reply"].get("tool_calls", ""))
        case "action":
            arguments = one_line(as_text(event["arguments"]), _WIDTH // 2)
            said = f"{event['name']} {arguments} -> {as_text(event.get('error') or event['result'])}"
        case "log" | "output":
            said = as_text(event.get("fields") or event.get("text", ""))
        case _:
            return ""
    return f"{event['kind']}: {one_line(said, _WIDTH)}"


def run(
    candidate: Annotated[str, Argument(metavar="C", help="An id, a name, seed, best or promoted.")],
    name: Annotated[str | None, Option("--name", help="The run to start or go on with; by default, C's name.")] = None,
    episode: Annotated[str | None, Option(metavar="ID", help="By default, the first search episode.")] = None,
    calls: Annotated[int | None, Option(metavar="N", min=0, help="Stop after this many model calls.")] = None,
    usd: Annotated[str | None, Option(metavar="X", help="Stop before spending more than this.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="Stop before using more than this.")] = None,
    time: Annotated[str | None, Option(metavar="T", help="Stop after this long, such as 1h30m.")] = None,
) -> None:
    """Run a candidate on one episode, open-ended and unscored.

    The limits here are for this command, within the project's budget. The same command goes on in the same world.
    """
    from metaharness.cli.progress import Progress
    from metaharness.core.config import BudgetConfig
    from metaharness.project import open_run
    from metaharness.project.state import Project
    from metaharness.report.printing import say

    def watch(event: dict[str, Any]) -> None:
        if line := _gist(event):
            say(line, verbatim=True)

    allowance = BudgetConfig().overridden({"usd": usd, "tokens": tokens, "time": time})
    order = open_run.Order(candidate, name, episode, calls, allowance.model_copy(update={"candidates": None}))
    with Progress() as progress:
        ending = open_run.run(Project(Path(), progress), order, watch)
    say(ending)
