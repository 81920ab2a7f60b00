"""The sheets and cells of an xlsx file.

This drives openpyxl's parser itself, which is why that is held to one minor release. Its `load_workbook` either makes
a cell for every address of a merged range, or else trusts a sheet's <dimension>, drops rows that are out of order,
and tells nothing of hidden rows and of formulas that have no result.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from metaharness.core.errors import UserError
from metaharness.tasks.tables.cells import Cell, to_cell

MAX_XML = 256 * 1024**2
_MAX_RATIO, _ANY_RATIO = 100, 16 * 1024**2  # real sheets pack about tenfold
_NO_RESULT = (
    "is a formula with no saved result",
    "Open the file in a spreadsheet program and save it. If it is text that begins with =, store it as text.",
)


class Book:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._reader = cast(Any, ExcelReader(file, read_only=True, data_only=True, keep_links=False))
        self._archive = self._reader.archive
        _check_archive(path, self._archive)
        self._reader.read_manifest()
        self._reader.read_workbook()
        self.styles: Any = self._reader.wb
        apply_stylesheet(self._archive, self.styles)
        self.strings = list(self._shared_strings())
        self.formats = [self._format(style.numFmtId) for style in self.styles._cell_styles]
        # XlsxWriter, which pandas uses, saves 0 for every formula and asks for them to be worked out on opening.
        settings = self._archive.read(self._reader.parser.workbook_part_name)
        self.is_uncalculated = re.search(rb'fullCalcOnLoad="(1|true)"', settings) is not None
        found = [pair for pair in self._reader.parser.find_sheets() if pair[1].Type.endswith("/worksheet")]
        self.parts: dict[str, str] = {sheet.name: link.target for sheet, link in found}
        self.hidden: set[str] = {sheet.name for sheet, _ in found if sheet.state not in (None, "visible")}

    def _shared_strings(self) -> Iterator[str]:
        """With their escapes, half of which openpyxl's own function would take out."""
        if part := self._reader.package.find(SHARED_STRINGS):
            with self._archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        yield Text.from_tree(node).content  # type: ignore[union-attr]
                        node.clear()

    def _format(self, number: int) -> str:
        if number < BUILTIN_FORMATS_MAX_SIZE:
            return BUILTIN_FORMATS.get(number, f"number {number}")
        return str(self.styles._number_formats[number - BUILTIN_FORMATS_MAX_SIZE])

    def sheet(self, name: str) -> "Sheet":
        return Sheet(self, self._archive.open(self.parts[name]))


class Sheet(WorkSheetParser):
    def __init__(self, book: Book, source: IO[bytes]) -> None:
        styles = book.styles
        super().__init__(source, book.strings, True, styles.epoch, styles._date_formats, styles._timedelta_formats)
        self._book = book
        self.hidden_rows: list[int] = []

    def parse_cell(self, element: Any) -> Any:
        found: Any = super().parse_cell(element)
        value = found["value"]
        if element.find(FORMULA_TAG) is not None and (
            element.get("t") != "str" if value is None else value == 0 and self._book.is_uncalculated
        ):
            return found["column"], Cell("=", fault=_NO_RESULT)
        if value is None:
            return found["column"], None
        if found["data_type"] == "e":
            return found["column"], Cell(value, fault=(f"is the error {value}", "Mend the cell, or delete the row."))
        return found["column"], to_cell(value, self._book.formats[found["style_id"] or 0])

    def rows(self) -> Iterator[tuple[int, dict[int, Cell]]]:
        """Those that hold something, each with its cells by column."""
        parsed: Any = self.parse()
        for number, cells in parsed:
            is_hidden = self.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true")
            if filled := {column: cell for column, cell in cells if cell and cell.text}:
                self.hidden_rows += [number] * is_hidden
                yield number, filled

    def merged(self) -> dict[tuple[int, int], int]:
        """Once the rows are read: the last row of each merged range, by its first row and column."""
        ranges: Any = self.merged_cells.mergeCell if self.merged_cells else []
        return {(cells.min_row, cells.min_col): cells.max_row for cells in ranges}


def _check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
    if not any(part.filename.startswith("xl/") and part.filename.endswith(".xml") for part in parts) or (
        "xl/workbook.bin" in archive.namelist()
    ):
        fix = "Unpack it, or, if it is .ods, .xlsb or .numbers, save it as .xlsx or CSV."
        raise UserError("is a zip archive, but not an xlsx workbook", fix, where=path)
    # zipfile reads no further than the size that a part declares, but only these two methods stop unpacking there.
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in archive.infolist()):
        raise ValueError("unknown compression")
    size = sum(part.file_size for part in parts)
    if size > MAX_XML:
        raise UserError(f"unpacks to more than {MAX_XML >> 20} MB", "Save the sheet as CSV.", where=path)
    if size > max(_ANY_RATIO, _MAX_RATIO * path.stat().st_size):
        raise UserError(f"unpacks to more than {_MAX_RATIO} times its size", "Save the sheet as CSV.", where=path)
