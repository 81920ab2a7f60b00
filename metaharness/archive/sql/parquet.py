"""Saves the result of an untrusted query as a Parquet file."""

from pathlib import Path

import duckdb

from metaharness.archive.sql.query import OFFLINE, as_user_errors, read_only
from metaharness.core.errors import InfrastructureError

_NO_ROWS = "SELECT true AS Success LIMIT 0"  # What DuckDB itself returns for a statement that has no result.


def write_parquet(source: Path, query: str, path: Path) -> int:
    """Run a query on the database at `source`, write its result to `path`, and return the number of rows.

    The connection that runs the query may not touch any file, so a second connection does the writing. The rows pass
    between the two as an Arrow stream, which keeps their types.
    """
    with read_only(source) as reader, duckdb.connect(config=OFFLINE) as writer:
        with as_user_errors(reader, query):
            result = reader.sql(query)
            if result is None:
                result = reader.sql(_NO_ROWS)
            writer.from_arrow(result.__arrow_c_stream__()).create("result")
        table = writer.table("result")
        columns = zip(table.columns, table.types, strict=True)
        expressions = [_lossless_column(table, name, str(sql_type)) for name, sql_type in columns]
        try:
            table.project(", ".join(expressions)).write_parquet(str(path), compression="zstd")
        except duckdb.Error as error:
            raise InfrastructureError(f"the result cannot be written: {error}") from None
        return len(table)


def _lossless_column(table: duckdb.DuckDBPyRelation, name: str, sql_type: str) -> str:
    """Return the SQL that selects a column in a type that Parquet can hold exactly.

    A sum of integers has 128 bits. Parquet has no such type, and DuckDB would write it as a float.
    """
    column = '"' + name.replace('"', '""') + '"'
    if sql_type not in ("HUGEINT", "UHUGEINT"):
        return column
    for narrower in ("BIGINT", "DECIMAL(38, 0)"):
        too_large = table.filter(f"{column} IS NOT NULL AND try_cast({column} AS {narrower}) IS NULL")
        if len(too_large) == 0:
            return f"{column}::{narrower} AS {column}"
    return f"{column}::TEXT AS {column}"
