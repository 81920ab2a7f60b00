"""Runs SQL that can neither write nor reach any other file."""

import json
import resource
import signal
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import duckdb

from metaharness.archive.layout import FORMAT, Layout
from metaharness.errors import UserError
from metaharness.names import Json
from metaharness.resources import bundled

_LONGEST = 120  # seconds
_LOCKED_DOWN: dict[str, Json] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
}


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Json]]


def read_only(path: Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, read_only=True, config=_LOCKED_DOWN)


def version_of(layout: Layout) -> str:
    """The journals only grow, so their sizes tell whether a database is up to date."""
    return json.dumps([FORMAT, *layout.sizes().values()])


@cache
def recipe() -> str:
    """Tells this release's tables from another's."""
    scripts = b"".join(path.read_bytes() for path in sorted(bundled("archive").glob("*.sql")))
    return f"{FORMAT}-{zlib.crc32(scripts)}"


@contextmanager
def _if_current(layout: Layout) -> Iterator[duckdb.DuckDBPyConnection | None]:
    with ExitStack() as stack:
        try:
            database = stack.enter_context(read_only(layout.database))
            found = database.execute("FROM stored.version").fetchone()
        except (duckdb.Error, RuntimeError):  # missing, damaged, open for writing elsewhere, or at an odd path
            found = None
        yield database if found == (version_of(layout), recipe()) else None


def is_current(layout: Layout) -> bool:
    with _if_current(layout) as database:
        return database is not None


def run_if_current(layout: Layout, query: str) -> Table | None:
    layout.check_format()
    with _if_current(layout) as database:
        return None if database is None else _run(database, query, None)


def run_query(path: Path, query: str, limit: int | None = None) -> Table:
    with read_only(path) as database:
        return _run(database, query, limit)


def _run(database: duckdb.DuckDBPyConnection, query: str, limit: int | None) -> Table:
    try:
        cursor = database.execute(query) if database.extract_statements(query) else None
        if cursor is None:
            raise UserError("the query is empty", "Try: SELECT * FROM candidates")
        rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
        described = [(column[0], str(column[1])) for column in cursor.description]
    except duckdb.Error as error:
        views = database.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()
        names = ", ".join(sorted(name for (name,) in views if not name.startswith("all_")))
        raise UserError(str(error).strip(), f"The archive is read-only. Its views: {names}.") from None
    return Table(
        [name for name, _ in described],
        [[_value(value, kind) for value, (_, kind) in zip(row, described, strict=True)] for row in rows],
    )


def _value(value: Json, kind: str) -> Json:
    if value is not None and kind == "JSON":
        with suppress(ValueError):  # DuckDB's JSON is laxer than Python's
            return json.loads(value)
    return float(value) if value is not None and kind.startswith("DECIMAL") and kind[-1] == ")" else value


def _answer_a_proposer() -> None:
    """A proposer's query runs in a process of its own, which can be killed and whose memory is bounded."""
    signal.alarm(_LONGEST)  # in case the search that would kill it is killed first
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (8 * 1024**3,) * 2)
    try:
        table = run_query(Path(sys.argv[1]), sys.stdin.read(), limit=int(sys.argv[2]))
    except UserError as error:
        sys.exit(str(error))
    for row in [table.columns, *table.rows]:
        print(json.dumps(row, ensure_ascii=False, default=str)[:20_000])


if __name__ == "__main__":
    _answer_a_proposer()
