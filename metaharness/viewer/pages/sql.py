"""The SQL page. Each query runs in a process of its own, with limits on its time and its memory."""

import json
import subprocess
from pathlib import Path

from metaharness.archive.sql.query import saved_queries
from metaharness.archive.sql.worker import worker_command, worker_environment
from metaharness.core import janitor
from metaharness.core.errors import UserError
from metaharness.core.records import Json, as_text
from metaharness.report.renderers.tables import Table
from metaharness.viewer.mirror import Mirror
from metaharness.viewer.pages.base import Page

_MAX_ROWS = 500
_TIMEOUT_SECONDS = 30
_MAX_ERROR_CHARACTERS = 3000
_LIST_VIEWS = """-- Each view and its columns
SELECT table_name AS view, string_agg(column_name, ', ' ORDER BY column_index) AS columns
FROM duckdb_columns() WHERE NOT internal AND schema_name = 'main' AND table_name NOT LIKE 'all\\_%' ESCAPE '\\'
GROUP BY ALL ORDER BY view"""


def sql_page(mirror: Mirror, query: str) -> Page:
    """Return the query editor, with the query's result or its error."""
    result = None
    problem = None
    if query.strip():
        try:
            result = _run_query(mirror.database_for(query), query)
        except UserError as error:
            problem = str(error)
    values = {
        "query": query,
        "editor_rows": min(max(query.count("\n") + 2, 5), 16),
        "saved_queries": {"views": _LIST_VIEWS} | saved_queries(),
        "result": result,
        "max_rows": _MAX_ROWS,
        "problem": problem,
    }
    return Page("sql.html", values)


def _run_query(database: Path, query: str) -> Table:
    """Return at most one row more than the page shows. That row tells the page that there are more."""
    with janitor.scratch() as scratch:
        try:
            worker = subprocess.run(
                worker_command(database, _MAX_ROWS + 1),
                input=query.encode(errors="replace"),
                capture_output=True,
                cwd=scratch,
                env=worker_environment(),
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            problem = f"the query was stopped after {_TIMEOUT_SECONDS} seconds"
            raise UserError(problem, "`metaharness sql` has no time limit.") from None
    if worker.returncode != 0:
        message = worker.stderr.decode(errors="replace").strip()[-_MAX_ERROR_CHARACTERS:]
        raise UserError(message or "the query ran out of memory")
    lines = worker.stdout.decode(errors="replace").removesuffix("\n").split("\n")
    headings, *rows = (_parse_row(line) for line in lines)
    return Table(headings, rows)


def _parse_row(line: str) -> list[str]:
    try:
        return [_format_cell(value) for value in json.loads(line)]
    except ValueError:  # the worker cuts a very long row short, which leaves it invalid JSON
        return [f"{line} ..."]


def _format_cell(value: Json) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and abs(value) < 1e5:
        return f"{value:.6g}"
    return as_text(value)
