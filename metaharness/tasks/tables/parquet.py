"""Parquet, through DuckDB. Values get the types that they would have in JSON, and are text where it has none."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
from duckdb.sqltypes import DOUBLE, VARCHAR, DuckDBPyType

from metaharness.archive.query import hide_progress
from metaharness.core.errors import UserError
from metaharness.core.records import Json, storable
from metaharness.tasks.tables.grid import check_names
from metaharness.tasks.tables.table import Table, check_unpacked, is_blank

_SETTINGS: dict[str, Json] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "2GB",
    "temp_directory": "",
    "threads": 1,
}
_NATIVE = re.compile(r'boolean|u?(tiny|small|big|huge)int|u?integer|double|varchar|blob|"?null"?')
_MAX_LEVELS = 130  # 64 lists within each other, at two levels each
_Database = duckdb.DuckDBPyConnection


def read_parquet(table: Table) -> None:
    table.unit = "row"
    # DuckDB takes * ? and [ in a path for a pattern, and key=value for a column, so it is given a plain name.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_SETTINGS) as database:
        link = Path(folder, "table.parquet")
        link.symlink_to(table.path.resolve())
        try:
            hide_progress(database)
            database.execute("SET TimeZone = 'UTC'")
            _read(table, database, str(link))
        except duckdb.OutOfMemoryException:
            raise UserError("takes more than 2 GB to unpack", "Use a sample of it.", where=table.path) from None
        except (duckdb.Error, UnicodeError) as error:
            reason = str(error).replace(str(link), table.path.name).partition("\n")[0][:160]
            raise UserError(f"is not valid Parquet ({reason})", "Save or fetch it again.", where=table.path) from None


def _read(table: Table, database: _Database, file: str) -> None:
    names = list(_names(table, database, file))
    check_names(names, table.path)
    totals = "SELECT sum(num_values), sum(total_uncompressed_size) FROM parquet_metadata(?)"
    [(values, size)] = database.execute(totals, [file]).fetchall()
    [(rows,)] = database.execute("SELECT num_rows FROM parquet_file_metadata(?)", [file]).fetchall()
    check_unpacked(table.path, rows=rows, values=values or 0, size=size or 0)
    stored = database.read_parquet(file, hive_partitioning=False)
    _measure(table, database, file, len(names))
    selected, as_text = {}, []
    for place, (name, kind) in enumerate(zip(names, stored.types, strict=True), 1):
        if name and not re.fullmatch(r"__index_level_\d+__", name):  # pandas' row numbers
            # By way of text, a 32-bit 0.1 stays 0.1.
            wide = _retyped(kind, lambda leaf: DOUBLE if leaf.id == "float" else leaf)
            text, plain = _retyped(kind, _native), _retyped(wide, _native)
            selected[name] = duckdb.SQLExpression(f"#{place}").cast(text).cast(plain)
            if plain != wide:
                as_text.append((name, kind))
    for number, cells in enumerate(stored.project(*selected.values()).fetchall() if selected else [], 1):
        row = {name: _value(table, number, name, cell) for name, cell in zip(selected, cells, strict=True)}
        if not is_blank(row) or any(fault[0] == number for fault in table.faults.values()):
            table.rows.append((number, row))
    for name, kind in as_text:
        if number := next((number for number, row in table.rows if row[name] is not None), 0):
            table.doubts[name] = number, f"has the type {str(kind)[:80]}, which JSON lacks, and is read as text"


def _names(table: Table, database: _Database, file: str) -> Iterator[str]:
    """The columns as the file names them; DuckDB renames one that differs from another only in case."""
    left: list[int] = []  # at each level of the schema, the children that are still to come
    for name, children in database.execute("SELECT name, num_children FROM parquet_schema(?)", [file]).fetchall():
        if len(left) == 1:
            yield name.strip()
        if left:
            left[-1] -= 1
        left.append(children or 0)
        if len(left) > _MAX_LEVELS:
            raise UserError("has a column that is nested more than 64 deep", "Flatten it.", where=table.path)
        while left and not left[-1]:
            left.pop()


def _measure(table: Table, database: _Database, file: str, width: int) -> None:
    """A value is stored once however often it occurs, so only a pass over the rows tells their size."""
    lengths = ", ".join(f"strlen(#{place + 1}::VARCHAR)" for place in range(width))
    sizes = database.execute(f"SELECT list_sum([{lengths}]) FROM read_parquet(?, hive_partitioning = false)", [file])
    rows = size = 0
    while batch := sizes.fetchmany(2048):
        rows, size = rows + len(batch), size + sum(length or 0 for (length,) in batch)
        check_unpacked(table.path, rows=rows, values=rows * width, size=size)


def _native(leaf: DuckDBPyType) -> DuckDBPyType:
    return leaf if _NATIVE.fullmatch(leaf.id) else VARCHAR


def _retyped(kind: DuckDBPyType, change: Callable[[DuckDBPyType], DuckDBPyType]) -> DuckDBPyType:
    if kind.id not in ("list", "array", "map", "struct"):
        return change(kind)
    inner = {name: _retyped(child, change) for name, child in kind.children if isinstance(child, DuckDBPyType)}
    if kind.id == "struct":
        return duckdb.struct_type(inner)
    return duckdb.map_type(VARCHAR, inner["value"]) if kind.id == "map" else duckdb.list_type(inner["child"])


def _value(table: Table, number: int, name: str, value: object) -> Json:
    if isinstance(value, float) and math.isnan(value):
        table.doubts.setdefault(name, (number, "is NaN, which is read as empty"))
        return None
    try:
        return storable(_decoded(value))
    except UnicodeDecodeError:
        fault = "holds bytes that are not UTF-8 text", "Store text, or the path of a file."
    except ValueError as error:
        fault = f"cannot be read, as {error}", "Replace the value, or delete the row."
    table.faults.setdefault(name, (number, *fault))
    return None


def _decoded(value: object) -> object:
    """Some programs store text as bytes."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    return value.decode() if isinstance(value, bytes) else value
