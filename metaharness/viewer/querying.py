"""The SQL box. A query runs in a process of its own, with limits on its time and memory."""

import json
import subprocess
import sys
from pathlib import Path

from metaharness.archive.query import saved_queries
from metaharness.core import janitor
from metaharness.core.errors import UserError
from metaharness.core.records import Json, as_text
from metaharness.core.resources import PACKAGE
from metaharness.report.views import Grid, Row
from metaharness.viewer.mirror import Mirror

_ROWS, _SECONDS = 500, 30
_COLUMNS = """-- Each view and its columns
SELECT table_name AS view, string_agg(column_name, ', ' ORDER BY column_index) AS columns
FROM duckdb_columns() WHERE NOT internal AND schema_name = 'main' AND table_name NOT LIKE 'all\\_%' ESCAPE '\\'
GROUP BY ALL ORDER BY view"""


def _cell(value: Json) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e5 else as_text(value)


def _cells(line: str) -> list[str]:
    try:
        return [_cell(value) for value in json.loads(line)]
    except ValueError:  # a very long row is cut short
        return [f"{line} ..."]


def _run(path: Path, query: str) -> Grid:
    variables = {"PYTHONPATH": ":".join([str(PACKAGE.parent), *filter(None, sys.path)]), "PYTHONUTF8": "1"}
    with janitor.scratch() as scratch:
        command = [sys.executable, "-m", "metaharness.archive.query", str(path), str(_ROWS + 1)]
        sent = query.encode(errors="replace")
        try:
            done = subprocess.run(
                command, input=sent, capture_output=True, cwd=scratch, env=variables, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise UserError(f"the query was stopped after {_SECONDS}s", "`metaharness sql` has no limit.") from None
    if done.returncode:
        raise UserError(done.stderr.decode(errors="replace").strip()[-3000:] or "the query ran out of memory")
    headings, *rows = map(_cells, done.stdout.decode(errors="replace").removesuffix("\n").split("\n"))
    return headings, rows


def sql(mirror: Mirror, query: str) -> Row:
    shown: Row = {"query": query, "saved": {"views": _COLUMNS} | saved_queries(), "problem": "", "grid": None}
    if not query.strip():
        return shown
    try:
        headings, rows = _run(mirror.for_query(query), query)
    except UserError as error:
        return shown | {"problem": str(error)}
    return shown | {"grid": (headings, rows[:_ROWS]), "is_cut": len(rows) > _ROWS}
