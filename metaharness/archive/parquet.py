"""A query's result as a Parquet file. The connection that runs the user's SQL never gets to touch a file."""

from pathlib import Path

import duckdb

from metaharness.archive.query import OFFLINE, explained, read_only
from metaharness.core.errors import InfrastructureError


def write_parquet(source: Path, query: str, path: Path) -> int:
    """Returns the number of rows. They cross to a second connection as an Arrow stream, which keeps their types."""
    with read_only(source) as database, duckdb.connect(config=OFFLINE) as writer:
        with explained(database, query):
            result = database.sql(query)
            result = database.sql("SELECT true AS Success LIMIT 0") if result is None else result
            writer.from_arrow(result.__arrow_c_stream__()).create("result")
        table = writer.table("result")
        columns = [_storable(table, name, str(kind)) for name, kind in zip(table.columns, table.types, strict=True)]
        try:
            table.project(", ".join(columns)).write_parquet(str(path), compression="zstd")
        except duckdb.Error as error:
            raise InfrastructureError(f"the result cannot be written: {error}") from None
        return len(table)


def _storable(table: duckdb.DuckDBPyRelation, name: str, kind: str) -> str:
    """A sum of integers has 128 bits, which Parquet lacks and DuckDB would write as a float."""
    column = '"' + name.replace('"', '""') + '"'
    if kind not in ("HUGEINT", "UHUGEINT"):
        return column
    for narrower in ("BIGINT", "DECIMAL(38, 0)"):
        if not len(table.filter(f"{column} IS NOT NULL AND try_cast({column} AS {narrower}) IS NULL")):
            return f"{column}::{narrower} AS {column}"
    return f"{column}::TEXT AS {column}"
