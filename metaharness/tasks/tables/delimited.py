"""CSV and its kin. Every value stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.records import Json
from metaharness.tasks.tables.grid import TOP, Record, fill, shows_header
from metaharness.tasks.tables.table import MAX_BYTES, Table, count_named


def read_delimited(table: Table, text: str, expected: Collection[str]) -> None:
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's own hint
        delimiter, text = declared[1], text[declared.end() - 1 :]
    else:
        delimiter = _delimiter(table.path, text, expected)
    records = _split(table.path, text, delimiter)
    if line := _swallower(records, delimiter):
        place = table.where(line, short=True)
        table.notices.append(f"{place}: a quoted value here seems to hold whole rows. Is a quote left open?")
    if records:
        fill(table, records, expected, delimiter)


def _records(path: Path, text: str, delimiter: str, *, strict: bool, quoted: bool = True) -> Iterator[Record]:
    csv.field_size_limit(MAX_BYTES)
    quoting: Json = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'Close the quote, and write a quote inside a quoted value twice: "".'
        raise UserError(f"has a stray quote ({error})", fix, where=f"{path}:{line}") from None


def _regularity(records: list[Record]) -> float:
    """The share of the rows that have the commonest width; 0 if that is one cell."""
    widths = Counter(len(cells) for _, cells in records)
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
    return count / widths.total() if width > 1 else 0


def _delimiter(path: Path, text: str, expected: Collection[str]) -> str:
    """The one that gives the most regular rows, unless it gives no expected name and another gives the header."""
    # The comma last, since a tie means that it is only punctuation.
    tried = {mark: list(_records(path, text[:200_000], mark, strict=False)) for mark in "\t;|,"}
    shares = {mark: share for mark, records in tried.items() if (share := _regularity(records))}
    best = max(shares, key=shares.__getitem__, default=",")
    if any(count_named(cells, expected) for _, cells in tried[best][:TOP]):
        return best
    return next((mark for mark in shares if shows_header(tried[mark], expected)), best)


def _split(path: Path, text: str, delimiter: str) -> list[Record]:
    try:
        return list(_records(path, text, delimiter, strict=True))
    except UserError:
        bare = list(_records(path, text, delimiter, strict=True, quoted=False))
        if delimiter == "\t" and len({len(cells) for _, cells in bare}) == 1:  # most TSV has no quoting at all
            return bare
        raise


def _swallower(records: list[Record], delimiter: str) -> int | None:
    """The line of a value whose inner lines look like rows, as they do after a quote that was left open."""
    columns = {(index, cell) for _, cells in records for index, cell in enumerate(cells) if cell}
    for line, cells in records:
        for inner in (part.split(delimiter) for cell in cells if "\n" in cell for part in cell.split("\n")):
            if len(inner) == len(cells) > 1 and not columns.isdisjoint(enumerate(inner)):
                return line
    return None
