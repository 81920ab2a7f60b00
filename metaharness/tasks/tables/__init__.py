"""Reads users' tables: CSV, JSON, xlsx and Parquet. Nothing is retyped or dropped in silence."""

import re
from collections.abc import Collection
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.tasks.tables.delimited import read_delimited
from metaharness.tasks.tables.objects import read_objects
from metaharness.tasks.tables.table import MAX_BYTES, Table
from metaharness.tasks.tables.text import decode

__all__ = ["Table", "read_table"]

_UNREAD = {
    b"\xd0\xcf\x11\xe0": ("is an .xls workbook, or has a password", "Save it as .xlsx with no password, or as CSV."),
    b"\x1f\x8b": ("is compressed with gzip", "Unpack it first."),
    b"\x28\xb5\x2f\xfd": ("is compressed with zstd", "Unpack it first."),
    b"version https://git-lfs": ("is a Git LFS pointer, not the data", "Fetch the data with `git lfs pull`."),
}


def read_table(path: Path, expected: Collection[str], sheet: str | None = None, *, one_row: bool = False) -> Table:
    """`expected` are names that the header may have; they tell it from a title, and the data's sheet from others.

    `one_row` says that a single episode would be of use, so that a lone JSON object may be just that.
    """
    start, table = _first_bytes(path), Table(path)
    if start.startswith(b"PK\x03\x04"):
        from metaharness.tasks.tables.workbook import read_workbook

        read_workbook(table, expected, sheet)
    elif start.startswith(b"PAR1"):
        from metaharness.tasks.tables.parquet import read_parquet

        read_parquet(table)
    else:
        text = decode(path, table.notices)
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*+\[?\s*+\{\s*"', text):
            read_objects(table, text, expected, one_row)
        else:
            read_delimited(table, text, expected)
    if sheet is not None and table.sheet is None:
        table.notices.append(f"{path.name} is not a workbook, so `sheet` has no effect on it.")
    if not table.rows:
        raise UserError("has no rows", "Put one episode in each row, below a header.", where=path)
    return table


def _first_bytes(path: Path) -> bytes:
    """They tell the format, which the name of a file often does not."""
    if not path.is_file():
        raise UserError("is not a plain file" if path.exists() else "no such file", "Check the path.", where=path)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"is larger than {MAX_BYTES >> 30} GB", "Use a sample of it.", where=path)
    with path.open("rb") as file:
        start = file.read(32)
    for mark, (problem, fix) in _UNREAD.items():
        if start.startswith(mark):
            raise UserError(problem, fix, where=path)
    return start
