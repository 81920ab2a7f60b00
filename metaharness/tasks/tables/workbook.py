"""Reads one sheet of an xlsx workbook with openpyxl. Every value is text, as it would be in the CSV of that sheet."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL, ReadOnlyCell
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE

from metaharness.core.errors import UserError, suggest
from metaharness.tasks.tables.cells import Cell, to_cell
from metaharness.tasks.tables.grid import HEADER_SEARCH_ROWS, GridRow, fill_table, has_header
from metaharness.tasks.tables.sheet_layout import Position, read_layout
from metaharness.tasks.tables.table import CellError, CellWarning, Table, check_unpacked_size, column_key, no_rows_error

MAX_XML_BYTES = 256 * 1024**2
_MAX_SHEETS_NAMED = 20

# openpyxl has no error of its own for a damaged file. Invalid XML raises a SyntaxError, and a password a RuntimeError.
_DAMAGED_FILE_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
_FORMULA_WITHOUT_RESULT = Cell(
    "=",
    error=(
        "is a formula with no saved result",
        "Open the file in a spreadsheet program and save it. If it is text that begins with =, store it as text.",
    ),
)

_Cells = dict[int, Cell]  # The cells of one row that are not empty, by the number of their column.


def read_workbook(table: Table, expected: Collection[str], sheet: str | None) -> None:
    """Fill the table from the named sheet or, if `sheet` is None, from the one that has the data."""
    table.unit = "row"
    with table.path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns of features that it could not save again.
        try:
            book = _Workbook(table.path, file)
            table.sheet = _choose_sheet(table, book, expected) if sheet is None else _match_sheet(table, book, sheet)
            layout = read_layout(book.archive, table.sheet)
            rows = _collect_rows(table.path, book.rows(table.sheet, layout.formulas))
        except _DAMAGED_FILE_ERRORS as error:
            reason = str(error.__cause__ or error)[:100] or type(error).__name__
            problem = f"is a damaged workbook ({reason})"
            raise UserError(problem, "Save it again, as .xlsx or CSV.", where=table.path) from None

    hidden_rows = sorted(layout.hidden_rows & rows.keys())
    if hidden_rows:
        place = table.where(hidden_rows[0], short=True)
        table.notices.append(
            f"{place}: hidden and filtered rows are read like any other. There are {len(hidden_rows):,}."
        )
    if rows:
        _add_rows(table, rows, layout.merged, expected)


class _Workbook:
    """A workbook whose saved values are streamed, so that a sheet which is not used costs no memory."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.archive = zipfile.ZipFile(file)
        _check_archive(path, self.archive)
        self._has_placeholder_results = _asks_for_recalculation(self.archive)
        self._book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        self.sheet_names = [sheet.title for sheet in self._book.worksheets]
        self.hidden_sheets = {sheet.title for sheet in self._book.worksheets if sheet.sheet_state != "visible"}

    def rows(self, sheet: str, formulas: Collection[Position] = ()) -> Iterator[tuple[int, _Cells]]:
        """Yield the number and the cells of each row that is not empty."""
        values: Any = self._book[sheet]
        values.reset_dimensions()  # Some programs save a wrong size, at which openpyxl would cut the sheet short.
        for number, stored_cells in enumerate(values.iter_rows(), 1):
            cells = {}
            for column, stored in enumerate(stored_cells, 1):
                if stored is not EMPTY_CELL:
                    cell = self._read_cell(stored, is_formula=(number, column) in formulas)
                    if cell.text:
                        cells[column] = cell
            if cells:
                yield number, cells

    def _read_cell(self, stored: ReadOnlyCell, *, is_formula: bool) -> Cell:
        if is_formula and self._lacks_result(stored):
            return _FORMULA_WITHOUT_RESULT
        if stored.value is None:
            return Cell("")
        if stored.data_type == "e":
            return Cell(str(stored.value), error=(f"is the error {stored.value}", "Fix the cell, or delete the row."))
        return to_cell(stored.value, _number_format(stored))

    def _lacks_result(self, formula: ReadOnlyCell) -> bool:
        """Say whether a formula's saved value is what it has before it is calculated."""
        if formula.value is None:
            return str(formula.data_type) != "str"  # That type means a formula whose result is empty text.
        return bool(formula.value == 0) and self._has_placeholder_results


def _number_format(cell: ReadOnlyCell) -> str:
    """Return a cell's format. openpyxl calls the built-in ones that it lacks "General", such as East Asian dates."""
    format_id = cell.style_array.numFmtId
    if format_id < BUILTIN_FORMATS_MAX_SIZE and format_id not in BUILTIN_FORMATS:
        return f"number {format_id}"
    return cell.number_format or "General"


def _check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """Raise UserError if a zip file is not an xlsx workbook, or is too large without its images."""
    parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
    has_workbook_xml = any(part.filename.startswith("xl/") and part.filename.endswith(".xml") for part in parts)
    if not has_workbook_xml or "xl/workbook.bin" in archive.namelist():
        fix = "Unpack it, or, if it is .ods, .xlsb or .numbers, save it as .xlsx or CSV."
        raise UserError("is a zip archive, but not an xlsx workbook", fix, where=path)
    if sum(part.file_size for part in parts) > MAX_XML_BYTES:
        raise UserError(f"unpacks to more than {MAX_XML_BYTES >> 20} MB", "Save the sheet as CSV.", where=path)


def _asks_for_recalculation(archive: zipfile.ZipFile) -> bool:
    """Say whether the workbook asks for its formulas to be calculated when it is opened.

    XlsxWriter, which pandas uses, does that and saves 0 as every result. openpyxl cannot be asked, because it reports
    this setting as true when a workbook leaves it out.
    """
    if "xl/workbook.xml" not in archive.namelist():
        return False
    return re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")) is not None


def _match_sheet(table: Table, book: _Workbook, wanted: str) -> str:
    """Return the sheet with this name, or else the only one that differs from it in case or spacing."""
    if wanted in book.sheet_names:
        return wanted
    similar = [name for name in book.sheet_names if column_key(name) == column_key(wanted)]
    if len(similar) != 1:
        raise UserError(f"has no sheet {wanted!r}", suggest(wanted, book.sheet_names), where=table.path)
    return similar[0]


def _choose_sheet(table: Table, book: _Workbook, expected: Collection[str]) -> str:
    """Return the only visible sheet that is not empty, or else the only visible one with the expected columns."""
    first_rows = {name: _first_rows(book, name) for name in book.sheet_names}
    filled = [name for name in book.sheet_names if first_rows[name]]
    if not filled:
        raise no_rows_error(table.path)
    choices = [name for name in filled if name not in book.hidden_sheets]
    if len(choices) > 1:
        choices = [name for name in choices if has_header(first_rows[name], expected)]
    if len(choices) != 1:
        names = [f"{name!r} (hidden)" if name in book.hidden_sheets else repr(name) for name in filled]
        fix = f"Name one with --sheet, or with `sheet` under [task]: {', '.join(names[:_MAX_SHEETS_NAMED])}."
        raise UserError("does not show which sheet has the episodes", fix, where=table.path)

    [chosen] = choices
    others = [repr(name) for name in filled if name != chosen][:_MAX_SHEETS_NAMED]
    if others:
        table.notices.append(f"{table.path.name}: the sheet {chosen!r} was read, and not {', '.join(others)}.")
    return chosen


def _first_rows(book: _Workbook, sheet: str) -> list[GridRow]:
    rows = islice(book.rows(sheet), HEADER_SEARCH_ROWS)
    return [GridRow(number, [cell.text for cell in cells.values()]) for number, cells in rows]


def _collect_rows(path: Path, stream: Iterator[tuple[int, _Cells]]) -> dict[int, _Cells]:
    """Return the rows by number. Raises UserError as soon as they pass a limit."""
    rows = {}
    columns: set[int] = set()
    size = 0
    for number, cells in stream:
        rows[number] = cells
        columns.update(cells)
        size += sum(len(cell.text) for cell in cells.values())  # Any number of cells can share one long string.
        check_unpacked_size(path, rows=len(rows), values=len(rows) * len(columns), size=size)
    return rows


def _add_rows(
    table: Table, rows: dict[int, _Cells], merged_ranges: dict[Position, int], expected: Collection[str]
) -> None:
    """Add the rows to the table, with their cells' errors and warnings, and fill in cells that are merged downwards."""
    columns = sorted({column for cells in rows.values() for column in cells})
    grid = []
    for number, cells in rows.items():
        grid.append(GridRow(number, [cells[column].text if column in cells else "" for column in columns]))
    header = fill_table(table, grid, expected)
    names = {column: name for column, name in zip(columns, header, strict=True) if name}

    # For each column: the value of the latest cell, and the last row that it is merged with.
    latest_value: dict[int, str] = {}
    merged_until: dict[int, int] = {}
    for number, row in table.rows:
        for column, name in names.items():
            if cell := rows[number].get(column):
                if cell.error:
                    table.errors.setdefault(name, CellError(number, *cell.error))
                    row[name] = ""
                elif cell.warning:
                    table.warnings.setdefault(name, CellWarning(number, cell.warning))
                latest_value[column] = row[name]
                merged_until[column] = merged_ranges.get((number, column), 0)
            elif number <= merged_until.get(column, 0):
                row[name] = latest_value[column]
                warning = CellWarning(number, "is merged with the cell above, and is given its value")
                table.warnings.setdefault(name, warning)
    check_unpacked_size(table.path, size=sum(len(text) for _, row in table.rows for text in row.values()))
