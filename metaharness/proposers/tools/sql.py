"""The `sql` tool. It queries a private database that has never held anything but the search side."""

import asyncio
from contextlib import suppress
from pathlib import Path

from metaharness.archive.sql.builder import build_database
from metaharness.archive.sql.database import needs_events
from metaharness.archive.sql.rows import Audience
from metaharness.archive.sql.worker import worker_command, worker_environment
from metaharness.archive.store import Archive
from metaharness.core.errors import HarnessError
from metaharness.core.records import Evidence, Record

_MAX_ROWS = 500
_MAX_SECONDS = 30
_EXIT_SECONDS = 2  # How long to wait for a killed query to exit.
_MAX_ERROR_CHARACTERS = 1500


class Sql(Record):
    """Query the archive with DuckDB SQL. The views:
    candidates(id, name, parents, status, reason, hypothesis, iteration): only status 'evaluated' has run every episode
    episodes(candidate, split, episode, trial, status, score, answer, error, input_tokens, output_tokens, usd, seconds,
    task_name)
    trace_lines(candidate, split, episode, trial, seq, kind, data): the traces' lines, such as data->>'input',
    data->>'target' or data->>'$.reply.text'. Each message of a conversation is there once, so search text here
    events: the same, but each data->'$.request' is whole, which is slow for long conversations
    metrics(candidate, split, episode, trial, name, value)
    One row for each episode in which c000 scored less than 1:
    SELECT episode, max(data->>'input'), list(data->>'$.reply.text') FILTER (kind = 'model'), max(data->>'answer'),
    max(data->>'target') FROM trace_lines WHERE candidate = 'c000' GROUP BY 1 HAVING max(data->>'score')::DOUBLE < 1"""

    query: str


class SearchDatabase:
    """The database that all iterations of one command share. It is kept in the folder `scratch`.

    An iteration's first query adds the results that are new. Traces are loaded only for the queries that read them.
    """

    def __init__(self, archive_root: Path, evidence: Evidence, scratch: Path) -> None:
        self._archive_root = archive_root
        self._audience: Audience = "proposer" if evidence == "traces" else "scores"
        self._scratch = scratch
        self._updated: set[tuple[Path, int]] = set()  # Each file, with an iteration for which it is up to date.
        self._in_use = asyncio.Lock()  # DuckDB cannot read a file while another process writes it.

    async def query(self, query: str, iteration: int) -> str:
        """Return a query's result as lines of JSON, the column names first. Raises HarnessError if the query fails."""
        with_events = needs_events(query)
        database = self._scratch / ("with_events.duckdb" if with_events else "archive.duckdb")
        # A thread cannot be cancelled, so the update must keep the lock if its iteration ends first.
        await asyncio.shield(self._update(database, iteration, with_events))
        async with self._in_use:
            heading, *rows = await _run_worker(query, database, max_rows=_MAX_ROWS + 1)
        if not rows:
            return "(no rows)"
        if len(rows) > _MAX_ROWS:
            rows = [*rows[:_MAX_ROWS], f"[only the first {_MAX_ROWS} rows are shown]"]
        return "\n".join([heading, *rows])

    async def _update(self, database: Path, iteration: int, with_events: bool) -> None:
        async with self._in_use:
            if (database, iteration) not in self._updated:
                snapshot = Archive(self._archive_root)  # Evaluation may go on meanwhile, and change the search's own.
                await asyncio.to_thread(build_database, snapshot, database, self._audience, events=with_events)
                self._updated.add((database, iteration))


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
