"""The agent's `sql` tool. It queries a private database that has never held anything but the search side."""

import asyncio
from contextlib import suppress
from pathlib import Path

from metaharness.archive.sql.builder import build_database
from metaharness.archive.sql.database import needs_events
from metaharness.archive.sql.rows import Audience
from metaharness.archive.sql.worker import worker_command, worker_environment
from metaharness.archive.store import Archive
from metaharness.core.errors import HarnessError
from metaharness.core.records import Evidence

_MAX_ROWS = 500
_MAX_SECONDS = 30
_EXIT_SECONDS = 2  # How long to wait for a killed query to exit.
_MAX_ERROR_CHARACTERS = 1500


async def query_search_side(query: str, archive_root: Path, evidence: Evidence, scratch: Path) -> str:
    """Return a query's result as lines of JSON, the column names first. Raises HarnessError if the query fails.

    The database is built in `scratch` by the first query, and later queries reuse it.
    """
    with_events = needs_events(query)
    database = scratch / ("with_events.duckdb" if with_events else "archive.duckdb")
    if not database.exists():
        audience: Audience = "proposer" if evidence == "traces" else "scores"
        snapshot = Archive(archive_root)  # Evaluation may go on meanwhile, and change the search's own Archive.
        await asyncio.to_thread(build_database, snapshot, database, audience, events=with_events)

    heading, *rows = await _run_worker(query, database, max_rows=_MAX_ROWS + 1)
    if not rows:
        return "(no rows)"
    if len(rows) > _MAX_ROWS:
        rows = [*rows[:_MAX_ROWS], f"[only the first {_MAX_ROWS} rows are shown]"]
    return "\n".join([heading, *rows])


async def _run_worker(query: str, database: Path, max_rows: int) -> list[str]:
    """Run a query in a process that can be killed, and return the lines that it prints."""
    process = await asyncio.create_subprocess_exec(
        *worker_command(database, max_rows),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=database.parent,
        env=worker_environment(),
    )
    try:
        async with asyncio.timeout(_MAX_SECONDS):
            output, errors = await process.communicate(query.encode(errors="replace"))
    except TimeoutError:
        raise HarnessError(f"the query was stopped after {_MAX_SECONDS}s") from None
    finally:
        if process.returncode is None:
            process.kill()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
    if process.returncode:
        message = errors.decode(errors="replace").strip()[-_MAX_ERROR_CHARACTERS:]
        raise HarnessError(message or "the query ran out of memory")
    return output.decode(errors="replace").strip().split("\n")
