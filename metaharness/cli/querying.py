"""The `sql` command. It is timed against bare DuckDB, so the usual path imports little else."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from metaharness.cli.reading import Unseal, finite, open_project
from metaharness.core.errors import UserError

if TYPE_CHECKING:
    from metaharness.archive.query import Table

_MAX_BYTES = 1024**2
_VIEWS = """
SELECT table_name AS view, column_name AS "column", data_type AS type
FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal
ORDER BY starts_with(view, 'all_'), view, column_index
"""


class RowsForm(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def sql(
    query: Annotated[str | None, Argument(metavar="[QUERY]", help="DuckDB SQL; - reads standard input.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", metavar="FILE", help="Read the query from a file.")] = None,
    saved: Annotated[str | None, Option(metavar="NAME", help="Run a saved query.")] = None,
    listing: Annotated[bool, Option("--list", help="List the saved queries.")] = False,
    views: Annotated[bool, Option("--views", help="List the views, with their columns and types.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=".parquet, .csv or .json")] = None,
    form: Annotated[RowsForm | None, Option("--format", help="By default, table.")] = None,
    unseal: Unseal = False,
) -> None:
    """Query the archive."""
    if query and re.fullmatch(r"--?[\w-]+(=\S*)?", query) and query != "-":
        raise UserError(f"sql has no option {query}", "`metaharness sql --help` lists them.")
    if sum([query is not None, file is not None, saved is not None, listing, views]) != 1:
        fix = 'Try: metaharness sql "FROM candidates"'
        raise UserError("sql needs exactly one of QUERY, --file, --saved, --list and --views", fix)
    if output and (form or listing):
        raise UserError(f"--output does not go with {'--format' if form else '--list'}", "Leave one of them out.")
    if listing:
        _print(_saved_queries(), form)
        return
    text = _VIEWS if views else _text(query, file, saved)
    if output:
        _write(text, output, unseal=unseal)
    elif views and form in (None, RowsForm.table):
        _print_views(_answer(text, unseal=False))
    else:
        _print(_answer(text, unseal=unseal), form)


def _text(query: str | None, file: Path | None, saved: str | None) -> str:
    from metaharness.archive.query import saved_query

    if saved is not None:
        return saved_query(saved)
    if query == "-" or file == Path("-"):
        return _decoded(sys.stdin.buffer.read(_MAX_BYTES + 1) if sys.stdin else b"", "standard input")
    if file is None:
        if query and re.fullmatch(r"[^\s'\"]+\.sql", query):
            raise UserError(f"{query} is a file's name, not a query", f"Try: metaharness sql --file {query}")
        return query or ""
    if not file.exists():
        raise UserError("no such file", "Check the path.", where=file)
    with file.open("rb") as opened:
        return _decoded(opened.read(_MAX_BYTES + 1), file)


def _decoded(data: bytes, where: object) -> str:
    if len(data) > _MAX_BYTES:
        raise UserError(f"is larger than {_MAX_BYTES >> 20} MB", "Give a query, not data.", where=where)
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError("is not UTF-8 text, nor UTF-16 with a byte-order mark", "Save it as UTF-8.", where=where)
    return text.replace("\r\n", "\n")


def _saved_queries() -> "Table":
    from metaharness.archive.query import Table, saved_queries

    rows = [[name, text.partition("\n")[0].removeprefix("-- ")] for name, text in saved_queries().items()]
    return Table(["name", "description"], rows)


def _answer(query: str, *, unseal: bool) -> "Table":
    from metaharness.archive.layout import FOLDER, Layout, project_root
    from metaharness.archive.query import run_if_current

    table = None if unseal else run_if_current(Layout(project_root(Path()) / FOLDER), query)
    return table or open_project().sql(query, unseal=unseal)


def _write(query: str, path: Path, *, unseal: bool) -> None:
    from metaharness.archive.parquet import write_parquet
    from metaharness.archive.query import run_query
    from metaharness.core.text import safe
    from metaharness.core.trees import replacing

    project, suffix = open_project(), path.suffix.lower()
    if path.is_dir() or path.parent.is_file():
        raise UserError("cannot be a file", "Name a file in a folder.", where=path)
    if suffix not in (".parquet", ".csv", ".json"):
        raise UserError("is not a format that sql writes", "End the name in .parquet, .csv or .json.", where=path)
    if any(map(path.resolve().is_relative_to, (project.layout.root.resolve(), *project.data_paths()))):
        raise UserError("belongs to the task or the archive", "Name another file.", where=path)
    with replacing(path) as unfinished, project.queryable(query, unseal=unseal) as database:
        if suffix == ".parquet":
            count = write_parquet(database, query, unfinished)
        else:
            table = run_query(database, query)
            with unfinished.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_csv(table, str) if suffix == ".csv" else [_json(table)])
            count = len(table.rows)
        project.seed_folders.keep_out(path)
    print(safe(f"Wrote {count:,} row{'s' * (count != 1)} to {path}."))


def _cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(finite(value), ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _json(table: "Table") -> str:
    rows = [dict(zip(table.unique_columns, row, strict=True)) for row in table.rows]
    return json.dumps(finite(rows), indent=2, default=str) + "\n"


def _csv(table: "Table", shown: Callable[[str], str]) -> Iterator[str]:
    from metaharness.core.text import csv_line, spreadsheet

    for row in [table.columns, *table.rows]:
        yield csv_line([str(v) if isinstance(v, float) else shown(spreadsheet(_cell(v))) for v in row])


def _print(table: "Table", form: RowsForm | None) -> None:
    if form == RowsForm.json:
        sys.stdout.write(_json(table))
    elif form == RowsForm.csv:
        from metaharness.core.text import safe

        sys.stdout.writelines(_csv(table, safe if sys.stdout.isatty() else str))
    else:
        from metaharness.report.printing import print_table

        cells = [
            [f"{v:.{6 if abs(v) < 1e5 else 15}g}" if isinstance(v, float) else _cell(v) for v in row]
            for row in table.rows
        ]
        print_table(table.columns, cells)


def _print_views(table: "Table") -> None:
    from metaharness.report.printing import say

    views: dict[str, list[str]] = {}
    for view, column, kind in table.rows:
        views.setdefault(view, []).append(f"{column} {kind}")
    for view, columns in views.items():
        if not view.startswith("all_"):
            say(view + f" (every study: all_{view})" * (f"all_{view}" in views), "bold")
            say(f"{', '.join(columns)}\n")
