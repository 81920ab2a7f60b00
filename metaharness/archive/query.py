"""Runs SQL that can neither write nor reach any other file."""

import itertools
import json
import resource
import signal
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import duckdb

from metaharness.archive.layout import FORMAT, Layout
from metaharness.core.errors import UserError, suggest
from metaharness.core.names import Json
from metaharness.core.resources import bundled

_LONGEST = 120  # seconds
OFFLINE: dict[str, Json] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "arrow_lossless_conversion": True,
    "temp_directory": "",
}
# Without external access, SQL could still write beside the database's own file: to its logs, and its temporary folder.
# With no file system it cannot, and the file that is open stays readable.
_LOCKING_DOWN = """
USE archive;
DETACH memory;
SET enable_external_access = false;
SET disabled_filesystems = 'LocalFileSystem';
SET lock_configuration = true;
"""


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Json]]

    @cached_property
    def unique_columns(self) -> list[str]:
        """A join can repeat a name, and an object or a DataFrame should not."""
        names: list[str] = []
        for name in self.columns:
            suffixed = (f"{name}_{n}" for n in itertools.count(1) if f"{name}_{n}" not in [*names, *self.columns])
            names.append(next(suffixed) if name in names else name)
        return names


def hide_progress(database: duckdb.DuckDBPyConnection) -> None:
    with suppress(duckdb.InvalidInputException):  # in a notebook that cannot draw a bar, even turning it off is refused
        database.execute("SET enable_progress_bar = false")


def read_only(path: Path) -> duckdb.DuckDBPyConnection:
    """Attached, since a process's connections to one path share their settings, and a notebook may have its own."""
    database = duckdb.connect(config=OFFLINE)
    quoted = str(path.absolute()).replace("'", "''")
    try:
        hide_progress(database)
        return database.execute(f"ATTACH '{quoted}' AS archive (TYPE duckdb, READ_ONLY); {_LOCKING_DOWN}")
    except BaseException:
        database.close()
        raise


def saved_queries() -> dict[str, str]:
    """By name. The first line of each is a comment that describes it."""
    return {path.stem: path.read_text() for path in sorted(bundled("archive").glob("queries/*.sql"))}


def saved_query(name: str) -> str:
    if name not in (queries := saved_queries()):
        raise UserError(f"there is no saved query {name!r}", suggest(name, queries))
    return queries[name]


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


@contextmanager
def explained(database: duckdb.DuckDBPyConnection, query: str) -> Iterator[None]:
    """Around the running of a user's query, whose faults are the user's."""
    try:
        if not database.extract_statements(query):
            raise UserError("the query is empty", "Try: SELECT * FROM candidates")
        yield
    except duckdb.PermissionException as error:
        fix = "A query can neither read nor write files. `metaharness sql --output FILE` saves its result."
        raise UserError(str(error).strip(), fix) from None
    except duckdb.Error as error:
        with database.cursor() as fresh:  # the query may have left a transaction that has failed
            views = fresh.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()
        names = ", ".join(sorted(name for (name,) in views if not name.startswith("all_")))
        raise UserError(str(error).strip(), f"The archive is read-only. Its views: {names}.") from None


def _run(database: duckdb.DuckDBPyConnection, query: str, limit: int | None) -> Table:
    with explained(database, query):
        cursor = database.execute(query)
        rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
        described = [(column[0], str(column[1])) for column in cursor.description]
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
