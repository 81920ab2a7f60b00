"""The `sql` command: runs a query on the archive, and writes its result as Parquet, CSV or JSON.

A query is timed against bare DuckDB. When the query database is up to date, nothing else is imported and the project
file is not read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from metaharness.archive.layout import FOLDER, Layout
from metaharness.archive.sql import query as sql
from metaharness.core.errors import UserError
from metaharness.project.formats import csv_lines, json_text
from metaharness.project.results import QueryResult

if TYPE_CHECKING:
    from metaharness.project.files import ProjectFiles

_OUTPUT_SUFFIXES = (".parquet", ".csv", ".json")


def query_text(query: str | None, saved: str | None) -> str:
    """Return the query that was given, or the saved one that was named."""
    if query is not None and saved is None:
        return query
    if saved is not None and query is None:
        return sql.saved_query(saved)
    raise UserError("sql needs either a query or `saved`", 'Try: sql("FROM candidates")')


def describe_saved() -> dict[str, str]:
    """Return each saved query's description, which is the comment on its first line."""
    return {name: text.partition("\n")[0].removeprefix("-- ") for name, text in sql.saved_queries().items()}


def run(root: Path, query: str, *, unseal: bool) -> QueryResult:
    """Run a query on the archive of the project in `root`."""
    table = None if unseal else sql.run_if_current(Layout(root / FOLDER), query)
    if table is None:
        from metaharness.project.files import ProjectFiles

        with _database_for(ProjectFiles(root), query, unseal=unseal) as database:
            table = sql.run_query(database, query)
    return _as_result(table)


def write(files: "ProjectFiles", query: str, path: Path, *, unseal: bool) -> int:
    """Write a query's result to a file, and return the number of rows. A failed query leaves the file as it was."""
    from metaharness.core.files.writing import replacing_file

    suffix = path.suffix.lower()
    if path.is_dir() or path.parent.is_file():
        raise UserError("cannot be a file", "Name a file in a folder.", where=path)
    if suffix not in _OUTPUT_SUFFIXES:
        raise UserError("is not a format that sql writes", "End the name in .parquet, .csv or .json.", where=path)
    protected = [files.layout.root.resolve(), *files.data_paths()]
    if any(path.resolve().is_relative_to(place) for place in protected):
        raise UserError("belongs to the task or the archive", "Name another file.", where=path)
    with replacing_file(path) as unfinished, _database_for(files, query, unseal=unseal) as database:
        count = _write_rows(database, query, suffix, unfinished)
        files.seed_folders.record_output(path)
    return count


def _write_rows(database: Path, query: str, suffix: str, path: Path) -> int:
    from metaharness.archive.sql.parquet import write_parquet

    if suffix == ".parquet":
        return write_parquet(database, query, path)
    result = _as_result(sql.run_query(database, query))
    with path.open("w", encoding="utf-8", newline="") as file:
        if suffix == ".csv":
            file.writelines(csv_lines(result))
        else:
            file.write(json_text(result))
    return len(result.rows)


def _as_result(table: sql.QueryResult) -> QueryResult:
    return QueryResult(table.columns, table.unique_columns, table.rows)


@contextmanager
def _database_for(files: "ProjectFiles", query: str, *, unseal: bool) -> Iterator[Path]:
    """Yield a database that is up to date and has everything that the query needs.

    An unsealing is recorded if the block succeeds, or if it fails with an error that reveals something about the
    held-out episodes. An error that is the same without those episodes reveals nothing.
    """
    from metaharness.archive.heldout import record_unsealing
    from metaharness.archive.sql import database

    files.layout.check_format()
    try:
        with database.for_query(files.layout, query, "unsealed" if unseal else "user") as path:
            yield path
    except UserError as error:
        if unseal and error.problem != _problem_when_sealed(files.root, query):
            record_unsealing(files.archive(), f"sql {query}")
        raise
    if unseal:
        record_unsealing(files.archive(), f"sql {query}")


def _problem_when_sealed(root: Path, query: str) -> str | None:
    try:
        run(root, query, unseal=False)
    except UserError as error:
        return error.problem
    return None
