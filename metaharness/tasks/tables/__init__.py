"""Reads users' tables: CSV, JSON, xlsx and Parquet. No value is converted or left out without a notice.

`read_table` works out the format and returns a `Table`. Each format has a reader that fills the table in: `delimited`,
`json_rows`, `workbook` and `parquet`. CSV files and sheets share `grid`, which finds their header.
"""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.files.decoding import read_text
from metaharness.tasks.tables.delimited import read_delimited
from metaharness.tasks.tables.json_rows import read_json_rows
from metaharness.tasks.tables.table import MAX_BYTES, Table, no_rows_error

__all__ = ["Table", "read_table"]

logger = logging.getLogger(__name__)

_ZIP_SIGNATURE = b"PK\x03\x04"
_PARQUET_SIGNATURE = b"PAR1"
# The first bytes of formats that are not read, each with the problem and the fix.
_UNSUPPORTED_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": ("is an .xls workbook, or has a password", "Save it as .xlsx with no password, or as CSV."),
    b"\x1f\x8b": ("is compressed with gzip", "Unpack it first."),
    b"\x28\xb5\x2f\xfd": ("is compressed with zstd", "Unpack it first."),
    b"version https://git-lfs": ("is a Git LFS pointer, not the data", "Fetch the data with `git lfs pull`."),
}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r'\s*+\[?\s*+\{\s*"')  # An object, or an array of objects.
_DOS_END_OF_FILE = "\x1a"


def read_table(path: Path, expected: Collection[str], sheet: str | None = None, *, one_row: bool = False) -> Table:
    """Read a table in any supported format. Raises UserError if it cannot be read or has no rows.

    `expected` are column names that the header may have. They tell the header from a title, and the sheet with the
    data from other sheets. `one_row` says that the caller can use a single episode, so a lone JSON object may be one.
    """
    signature = _read_signature(path)
    table = Table(path)
    # openpyxl and DuckDB are slow to load, so their readers are imported only when they are needed.
    if signature.startswith(_ZIP_SIGNATURE):
        from metaharness.tasks.tables.workbook import read_workbook

        read_workbook(table, expected, sheet)
    elif signature.startswith(_PARQUET_SIGNATURE):
        from metaharness.tasks.tables.parquet import read_parquet

        read_parquet(table)
    else:
        _read_text_table(table, expected, one_row)

    if sheet is not None and table.sheet is None:
        table.notices.append(f"{path.name} is not a workbook, so `sheet` has no effect on it.")
    if not table.rows:
        raise no_rows_error(path)
    logger.info("Read %d rows from %s", len(table.rows), path)
    return table


def _read_signature(path: Path) -> bytes:
    """Return the first bytes of a file. They show its format, which its name often does not."""
    if not path.is_file():
        raise UserError("is not a plain file" if path.exists() else "no such file", "Check the path.", where=path)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"is larger than {MAX_BYTES >> 30} GB", "Use a sample of it.", where=path)
    with path.open("rb") as file:
        signature = file.read(32)
    for unsupported, (problem, fix) in _UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(unsupported):
            raise UserError(problem, fix, where=path)
    return signature


def _read_text_table(table: Table, expected: Collection[str], one_row: bool) -> None:
    text = read_text(table.path, warn=table.notices.append).removesuffix(_DOS_END_OF_FILE)
    if text.startswith("```") and text.rstrip().endswith("```"):
        raise UserError("is wrapped in a Markdown code fence", "Delete its first and last lines.", where=table.path)
    if table.path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(text):
        read_json_rows(table, text, expected, one_row)
    else:
        read_delimited(table, text, expected)
