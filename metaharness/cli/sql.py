"""The `sql` command. It is timed against bare DuckDB, so the usual path imports little else."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from metaharness.cli.common import UnsealOption, current_project
from metaharness.core.errors import UserError
from metaharness.project.project import Project
from metaharness.project.results import QueryResult

_MAX_QUERY_BYTES = 1024**2
_VIEWS_QUERY = """
SELECT table_name AS view, column_name AS "column", data_type AS type
FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal
ORDER BY starts_with(view, 'all_'), view, column_index
"""


class RowsFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def sql(
    query: Annotated[
        str | None, Argument(metavar="QUERY", help="A query in DuckDB's SQL, or - to read it from standard input.")
    ] = None,
    file: Annotated[Path | None, Option("--file", "-f", metavar="FILE", help="Read the query from a file.")] = None,
    saved: Annotated[str | None, Option(metavar="NAME", help="Run a saved query.")] = None,
    list_saved: Annotated[bool, Option("--list", help="List the saved queries.")] = False,
    views: Annotated[bool, Option("--views", help="List the views, with their columns and types.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the result as .parquet, .csv or .json.")
    ] = None,
    output_format: Annotated[
        RowsFormat | None, Option("--format", help="How to print the result. By default, as a table.")
    ] = None,
    unseal: UnsealOption = False,
) -> None:
    """Query the candidates, episodes and traces with SQL."""
    # Unknown options are passed to us as the query, because a query may begin with a `--` comment.
    if query and query != "-" and re.fullmatch(r"--?[\w-]+(=\S*)?", query):
        raise UserError(f"sql has no option {query}", "`metaharness sql --help` lists the options.")
    sources = [query is not None, file is not None, saved is not None, list_saved, views]
    if sources.count(True) != 1:
        fix = 'Try: metaharness sql "FROM candidates"'
        raise UserError("sql needs exactly one of QUERY, --file, --saved, --list and --views", fix)
    if output and (output_format or list_saved):
        other = "--format" if output_format else "--list"
        raise UserError(f"--output cannot be used with {other}", "Leave one of them out.")

    if list_saved:
        columns = ["name", "description"]
        rows = [list(pair) for pair in Project.saved_queries().items()]
        _print_rows(QueryResult(columns, columns, rows), output_format)
        return
    text = _VIEWS_QUERY if views else _read_query(query, file)
    if output:
        _print_written(current_project().write_query(text, output=output, saved=saved, unseal=unseal), output)
    elif views and output_format in (None, RowsFormat.table):
        _print_views(current_project().query(text))
    else:
        _print_rows(current_project().query(text, saved=saved, unseal=unseal), output_format)


def _read_query(query: str | None, file: Path | None) -> str | None:
    """Return the query from the argument, a file or standard input."""
    if query == "-" or file == Path("-"):
        data = sys.stdin.buffer.read(_MAX_QUERY_BYTES + 1) if sys.stdin else b""
        return _decode(data, "standard input")
    if file is not None:
        if not file.exists():
            raise UserError("no such file", "Check the path.", where=file)
        with file.open("rb") as opened:
            return _decode(opened.read(_MAX_QUERY_BYTES + 1), file)
    if query and re.fullmatch(r"[^\s'\"]+\.sql", query):
        raise UserError(f"{query} is a file's name, not a query", f"Try: metaharness sql --file {query}")
    return query


def _decode(data: bytes, where: Path | str) -> str:
    from metaharness.core.files.decoding import decode_text

    if len(data) > _MAX_QUERY_BYTES:
        raise UserError(f"is larger than {_MAX_QUERY_BYTES // 1024**2} MB", "Give a query, not data.", where=where)
    return decode_text(data, where)


def _print_written(count: int, path: Path) -> None:
    from metaharness.core.text import escape_controls

    rows = "row" if count == 1 else "rows"
    print(escape_controls(f"Wrote {count:,} {rows} to {path}."))


def _print_rows(result: QueryResult, output_format: RowsFormat | None) -> None:
    from metaharness.core.text import escape_controls
    from metaharness.project import formats

    if output_format == RowsFormat.json:
        sys.stdout.write(formats.json_text(result))
    elif output_format == RowsFormat.csv:
        lines = formats.csv_lines(result)
        sys.stdout.writelines(map(escape_controls, lines) if sys.stdout.isatty() else lines)
    else:
        from metaharness.report.renderers.console import print_table

        print_table(result.columns, [[_table_cell(value) for value in row] for row in result.rows])


def _table_cell(value: Any) -> str:
    from metaharness.project.formats import cell_text

    if isinstance(value, float):
        digits = 6 if abs(value) < 1e5 else 15  # A large total would otherwise be shown with an exponent.
        return f"{value:.{digits}g}"
    return cell_text(value)


def _print_views(result: QueryResult) -> None:
    """Print each view's columns. A view that has an `all_` counterpart over every study is listed once."""
    from metaharness.report.renderers.console import say

    views: dict[str, list[str]] = {}
    for view, column, column_type in result.rows:
        views.setdefault(view, []).append(f"{column} {column_type}")
    for view, columns in views.items():
        if view.startswith("all_"):
            continue
        say(f"{view} (every study: all_{view})" if f"all_{view}" in views else view, "bold")
        say(", ".join(columns) + "\n")
