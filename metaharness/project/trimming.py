"""The command `trim`."""

from metaharness.archive.lookup import find_candidate
from metaharness.core.events import Notice
from metaharness.core.interrupts import run_to_end
from metaharness.project.files import ProjectFiles
from metaharness.project.session import open_session
from metaharness.report.builders.trims import describe_trim
from metaharness.report.trim_types import TrimReport


def trim(files: ProjectFiles, candidate: str, name: str | None) -> TrimReport:
    """Make a candidate with only those of a candidate's changes that earn their place."""
    winner = find_candidate(files.archive(), candidate)
    task = files.task()
    seeds = files.seeds(task)

    async def run() -> TrimReport:
        async with open_session(files, "trim", task, files.limits(), seeds) as session:
            record = await session.optimizer.trim(seeds, winner, name)
            return describe_trim(session.evaluator.archive, record)

    report = run_to_end(run())
    if name and report.outcome == "trimmed" and report.result and report.result.name != name:
        reason = "the name is taken or not usable, or the candidate was made before"
        files.emit(Notice(f"The result is called {report.result.name} and not {name!r}: {reason}."))
    return report
