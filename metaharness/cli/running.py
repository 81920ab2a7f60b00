"""The commands that make a project or add to its archive."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from metaharness.core.errors import HarnessError, UserError

if TYPE_CHECKING:
    from metaharness.project.state import Project

Folder = Annotated[Path, Argument(metavar="DIR", show_default=False)]

_NEXT_STEPS = """
Look around:{activate}
  cd {folder}
  metaharness list
  metaharness diff seed {winner}
  metaharness report --output report.html
  metaharness view --open

The tuner only turns knobs. To switch to a coding agent, which reads the traces
and writes new code, make [proposer] in metaharness.toml read:

  [proposer]
  kind = "agent"

  [proposer.model]
  provider = "anthropic"   # or "openai", for any compatible server
  name = "claude-sonnet-5-5"

Then export ANTHROPIC_API_KEY and run:
  metaharness search --candidates 20 --usd 10"""


def _print_outcome(project: "Project") -> None:
    from metaharness.core.amounts import show_score
    from metaharness.report.heldout import build_report
    from metaharness.report.printing import say
    from metaharness.report.terminal import print_report

    archive = project.archive()
    if best := archive.best:
        say(f"Best on search: {best.name} ({best.id}), with {show_score(archive.totals(best).floor)}.")
    print_report(build_report(archive, project.config), brief=True)


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("metaharness-demo")) -> None:
    """Run the whole job on a bundled task, with no key."""
    from metaharness.cli.progress import Progress
    from metaharness.core.events import Notice
    from metaharness.project import scaffold
    from metaharness.project.state import Project
    from metaharness.report.printing import say

    if not ((folder / "metaharness.toml").exists() and (folder / "diagnosis.csv").exists()):  # else it resumes
        scaffold.from_example(folder, "diagnosis")
    with Progress() as progress:
        progress(Notice(f"In {folder}/: teaching a small local model to file ICD-10-CM titles under their chapters."))
        project = Project(folder, progress)
        project.search(project.limits())
    _print_outcome(project)
    script = Path(sys.prefix, "bin/activate")
    activate = f"\n  . {shlex.quote(str(script))}" if script.exists() and not shutil.which("metaharness") else ""
    winner = "promoted" if project.archive().promoted else "best"
    say(_NEXT_STEPS.format(activate=activate, folder=shlex.quote(str(folder)), winner=winner), verbatim=True)


def init(
    folder: Annotated[Path | None, Argument(metavar="DIR", show_default=False)] = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="CSV, JSON, JSONL, xlsx or Parquet, one episode a row.")
    ] = None,
    input: Annotated[str | None, Option(metavar="COL", help="The column that the harness is given.")] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The column with the right answer.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet, if a workbook has several.")] = None,
    example: Annotated[
        str | None, Option(metavar="NAME", help="One of alife, diagnosis, forager, math, palimpsest and terminal.")
    ] = None,
    baseline: Annotated[
        list[str] | None, Option(metavar="NAME", help="A bundled harness as a seed, such as few_shot; repeatable.")
    ] = None,
    skill: Annotated[
        bool, Option("--skill", help="Write a SKILL.md, with which your coding agent can do the rest.")
    ] = False,
) -> None:
    """Make a project that runs as it stands."""
    from metaharness.cli.progress import Progress
    from metaharness.project import scaffold
    from metaharness.report.printing import say

    if skill and not (example or data or input or target or sheet or baseline):
        _add_skill(folder or Path())
        return
    if folder is None:
        raise UserError("init needs a folder", "Try: metaharness init DIR --data tickets.csv")
    if example and not (data or input or target or sheet):
        scaffold.from_example(folder, example, baseline or ())
    elif data and not example:
        with Progress() as progress:
            made = scaffold.from_data(folder, data, input, target, sheet, progress, baseline or ())
        say(
            f"A {made.task.kind} task from {made.task.input!r} to {made.task.target!r}: {made.sizes['train']:,} train, "
            f"{made.sizes['search']:,} search and {made.sizes['heldout']:,} held-out episodes."
        )
    else:
        raise UserError(
            "init needs either --data, with --input and --target if you like, or --example, or --skill",
            "Try: metaharness init DIR --data tickets.csv",
        )
    say(f"Made {folder / 'metaharness.toml'}. Next: cd {shlex.quote(str(folder))} && metaharness search")
    if skill:
        _add_skill(folder)


def _add_skill(folder: Path) -> None:
    from metaharness.project.scaffold import add_skill
    from metaharness.report.printing import say

    say(f"Wrote {' and '.join(map(str, add_skill(folder)))}. Ask your coding agent to use the metaharness skill.")


def search(
    candidates: Annotated[str | None, Option(metavar="N", help="Proposals, valid or not.")] = None,
    usd: Annotated[str | None, Option(metavar="X", help="Dollars: proposer, search and held-out.")] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="Tokens, such as 2M.")] = None,
    episodes: Annotated[str | None, Option(metavar="N", help="Episodes run.")] = None,
    time: Annotated[str | None, Option(metavar="T", help="Running time, such as 1h30m.")] = None,
    no_heldout: Annotated[bool, Option("--no-heldout", help="Stop before the held-out stage.")] = False,
) -> None:
    """Search, then evaluate held-out and promote.

    Budgets are totals over the project's life: the same command resumes, and a larger budget continues.
    """
    from metaharness.cli.progress import Progress
    from metaharness.project.state import Project

    with Progress() as progress:
        project = Project(Path(), progress)
        limits = project.limits(candidates=candidates, usd=usd, tokens=tokens, episodes=episodes, time=time)
        project.search(limits, heldout=not no_heldout)
    _print_outcome(project)


def workspace(folder: Folder) -> None:
    """Write out a proposer's workspace, to work by hand."""
    from metaharness.cli.progress import Progress
    from metaharness.project.state import Project
    from metaharness.report.printing import say

    with Progress() as progress:
        Project(Path(), progress).workspace(folder)
    say(f"Start with {folder / 'BRIEF.md'}.")


def submit(
    folder: Folder,
    name: Annotated[str | None, Option("--name", help="By default, the folder's name.")] = None,
    parent: Annotated[list[str] | None, Option(metavar="C", help="A candidate it builds on; repeatable.")] = None,
    message: Annotated[str | None, Option("--message", "-m", metavar="TEXT", help="Its hypothesis.")] = None,
) -> None:
    """Evaluate a harness folder on every search episode."""
    from metaharness.cli.progress import Progress
    from metaharness.core.events import Notice
    from metaharness.project.state import Project
    from metaharness.report import terminal, views

    with Progress() as progress:
        project = Project(Path(), progress)
        candidate = project.submit(folder, name, parent or [], message)
        if name and candidate.name != name:
            progress(Notice(f"The name {name!r} is taken or not usable, so this is {candidate.name}."))
    details = views.details(project.archive(), candidate, unseal=False)
    if details["status"] == "invalid":
        raise HarnessError(details["reason"], f"It is archived as {candidate.id}, invalid.", where=folder)
    terminal.print_details(details, episodes=False)


def heldout(
    candidates: Annotated[list[str] | None, Argument(metavar="[C]...", help="By default, the frontier's best.")] = None,
) -> None:
    """Evaluate on held-out episodes and decide on promotion."""
    from metaharness.cli.progress import Progress
    from metaharness.project.state import Project

    with Progress() as progress:
        project = Project(Path(), progress)
        project.heldout(candidates or [])
    _print_outcome(project)


def reevaluate(
    candidates: Annotated[list[str] | None, Argument(metavar="[C]...", help="By default, the frontier.")] = None,
    everything: Annotated[bool, Option("--all", help="Every candidate that had a score.")] = False,
) -> None:
    """Score earlier candidates again, after the data, grader, model or image has changed."""
    from metaharness.cli.progress import Progress
    from metaharness.project.state import Project
    from metaharness.report import printing, terminal, views

    if candidates and everything:
        raise UserError("--all takes no candidates", "Give one or the other.")
    with Progress() as progress:
        project = Project(Path(), progress)
        project.reevaluate(candidates or [], everything=everything)
    terminal.print_candidates(views.list_rows(project.archive(), project.config.search.objectives))
    printing.say("`metaharness heldout` tests the best of them, and `metaharness search` builds on them.")


def retire(
    leaked: Annotated[bool, Option("--leaked", help="Retire those that a proposer can read instead.")] = False,
) -> None:
    """Swap the held-out episodes that looks have used for unused ones, which have a new error budget."""
    from metaharness.cli.progress import Progress
    from metaharness.project import retirement
    from metaharness.project.state import Project
    from metaharness.report.printing import say

    with Progress() as progress:
        done = retirement.retire(Project(Path(), progress), leaked=leaked)
    say(f"Episodes retired: {done.count:,}.")
    say(f"Held-out now has {done.heldout:,} episodes, of which {done.unused:,} are unused.")


def import_(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files, or folders of them.", show_default=False)],
    name: Annotated[str | None, Option("--name", help="By default, the first path's name.")] = None,
    skip_heldout: Annotated[bool, Option("--skip-heldout", help="Leave out those with held-out inputs.")] = False,
) -> None:
    """Add earlier transcripts for proposers to read: ATIF, Inspect AI logs, JSONL chat."""
    from metaharness.cli.progress import Progress
    from metaharness.project import exchange
    from metaharness.project.state import Project
    from metaharness.report.printing import say

    with Progress() as progress:
        record, new = exchange.import_(Project(Path(), progress), paths, name, skip_heldout=skip_heldout)
    did, place = "Imported" if new else "Already imported:", f"archive/imported/{record.name}/"
    say(f"{did} {len(record.traces):,} transcripts ({record.format}), which a workspace has in {place}.")


COMMANDS = (demo, init, search, workspace, submit, heldout, reevaluate, retire, import_)
