"""Runs SQL that can neither write nor reach any other file."""

import json
import resource
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

from metaharness.errors import UserError
from metaharness.records import Json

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


def run_query(path: Path, query: str, limit: int | None = None) -> Table:
    with read_only(path) as database:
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
