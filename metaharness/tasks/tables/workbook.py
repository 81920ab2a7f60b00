"""A workbook as a table: which sheet, and its rows. Every value is text, as in the CSV of that sheet."""

import warnings
import zipfile
import zlib
from collections.abc import Collection
from itertools import islice

from metaharness.core.errors import UserError, suggest
from metaharness.tasks.tables.cells import Cell
from metaharness.tasks.tables.grid import TOP, fill, shows_header
from metaharness.tasks.tables.table import Table, check_unpacked, column_key
from metaharness.tasks.tables.xlsx import Book, Sheet

# openpyxl has no error of its own for a damaged file. XML's is a SyntaxError, and zipfile's for a password a
# RuntimeError.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)
_Rows = dict[int, dict[int, Cell]]


def read_workbook(table: Table, expected: Collection[str], wanted: str | None) -> None:
    table.unit = "row"
    with table.path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of features that openpyxl could not save again
        try:
            book = Book(table.path, file)
            table.sheet = _find(table, book, expected) if wanted is None else _named(table, book, wanted)
            sheet = book.sheet(table.sheet)
            rows, merged = _rows(table, sheet), sheet.merged()
        except _DAMAGE as error:
            problem = f"is a damaged workbook ({str(error)[:100] or type(error).__name__})"
            raise UserError(problem, "Save it again, as .xlsx or CSV.", where=table.path) from None
    if hidden := sheet.hidden_rows:
        place = table.where(hidden[0], short=True)
        table.notices.append(f"{place}: hidden and filtered rows are read like any other. There are {len(hidden):,}.")
    if rows:
        _fill(table, rows, merged, expected)


def _named(table: Table, book: Book, wanted: str) -> str:
    alike = [name for name in book.parts if column_key(name) == column_key(wanted)]
    if wanted not in alike and len(alike) != 1:
        raise UserError(f"has no sheet {wanted!r}", suggest(wanted, book.parts), where=table.path)
    return wanted if wanted in alike else alike[0]


def _find(table: Table, book: Book, expected: Collection[str]) -> str:
    """The only visible sheet that holds anything, or else the only one with the expected columns."""
    tops = {
        name: [(n, [cell.text for cell in cells.values()]) for n, cells in islice(book.sheet(name).rows(), TOP)]
        for name in book.parts
    }
    filled = [name for name, top in tops.items() if top]
    if not filled:
        raise UserError("has no rows", "Put one episode in each row, below a header.", where=table.path)
    visible = [name for name in filled if name not in book.hidden]
    fitting = visible if len(visible) == 1 else [name for name in visible if shows_header(tops[name], expected)]
    if len(fitting) != 1:
        names = ", ".join(f"{name!r}{' (hidden)' * (name in book.hidden)}" for name in filled[:20])
        fix = f"Name one with --sheet, or with `sheet` under [task]: {names}."
        raise UserError("does not show which sheet has the episodes", fix, where=table.path)
    if others := [repr(name) for name in filled if name != fitting[0]]:
        table.notices.append(f"{table.path.name}: the sheet {fitting[0]!r} was read, and not {', '.join(others[:20])}.")
    return fitting[0]


def _rows(table: Table, sheet: Sheet) -> _Rows:
    rows: _Rows = {}
    columns, size = set[int](), 0
    for number, cells in sheet.rows():
        if not rows.setdefault(number, {}).keys().isdisjoint(cells):
            raise ValueError(f"row {number} occurs twice")
        rows[number] |= cells
        columns.update(cells)
        size += sum(len(cell.text) for cell in cells.values())  # any number of cells can share one long string
        check_unpacked(table.path, rows=len(rows), values=len(rows) * len(columns), size=size)
    return dict(sorted(rows.items()))


def _fill(table: Table, rows: _Rows, merged: dict[tuple[int, int], int], expected: Collection[str]) -> None:
    columns = sorted({column for cells in rows.values() for column in cells})
    records = [(n, [cells[c].text if c in cells else "" for c in columns]) for n, cells in rows.items()]
    _, header = fill(table, records, expected)
    names = {column: name for column, name in zip(columns, header, strict=True) if name}
    spans: dict[int, tuple[int, str]] = {}  # by column: the last row that a merged cell covers, and its value
    for number, row in table.rows:
        for column, name in names.items():
            if cell := rows[number].get(column):
                if cell.fault:
                    table.faults.setdefault(name, (number, *cell.fault))
                    row[name] = ""
                elif cell.doubt:
                    table.doubts.setdefault(name, (number, cell.doubt))
                spans[column] = merged.get((number, column), 0), row[name]
            elif column in spans and number <= spans[column][0]:
                row[name] = spans[column][1]
                table.doubts.setdefault(name, (number, "is merged with the cell above, and is given its value"))
    check_unpacked(table.path, size=sum(len(text) for _, row in table.rows for text in row.values()))
