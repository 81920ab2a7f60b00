"""Finds a sheet's hidden rows, merged cells and formulas, which openpyxl's read-only mode does not report.

Its normal mode does, but that keeps every cell of every sheet in memory, and makes a cell for each address in a merged
range. So these three facts are read from the sheet's XML.
"""

import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

from openpyxl.utils import coordinate_to_tuple, range_boundaries

Position = tuple[int, int]  # A row and a column, which count from 1.

_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


@dataclass
class SheetLayout:
    """`merged` has the last row of each merged range, by the position of the range's first cell."""

    hidden_rows: set[int] = field(default_factory=set)
    merged: dict[Position, int] = field(default_factory=dict)
    formulas: set[Position] = field(default_factory=set)


def read_layout(archive: zipfile.ZipFile, sheet: str) -> SheetLayout:
    """Return a sheet's layout. Raises ValueError if its cells are out of order, because openpyxl would skip some."""
    layout = SheetLayout()
    row_number = 0
    with archive.open(_file_of_sheet(archive, sheet)) as xml:
        for _, element in ElementTree.iterparse(xml):
            if element.tag.endswith("}row"):
                previous_number = row_number
                row_number = int(float(element.get("r", previous_number + 1)))
                if row_number <= previous_number:
                    raise ValueError(f"row {row_number} is out of order, or occurs twice")
                _add_row(layout, row_number, element)
                element.clear()
            elif element.tag.endswith("}mergeCell"):
                first_column, first_row, _, last_row = range_boundaries(element.attrib["ref"])
                if first_column and first_row and last_row:
                    layout.merged[first_row, first_column] = last_row
    return layout


def _add_row(layout: SheetLayout, number: int, row: ElementTree.Element) -> None:
    if row.get("hidden") in ("1", "true"):
        layout.hidden_rows.add(number)
    column = 0
    for cell in row:
        previous_column = column
        address = cell.get("r")
        column = coordinate_to_tuple(address)[1] if address else previous_column + 1
        if column <= previous_column:
            raise ValueError(f"the cells of row {number} are out of order")
        if any(child.tag.endswith("}f") for child in cell):
            layout.formulas.add((number, column))


def _file_of_sheet(archive: zipfile.ZipFile, sheet: str) -> str:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    ids = {element.get("name"): element.get(_RELATIONSHIP_ID) for element in workbook.iterfind("{*}sheets/{*}sheet")}
    targets = {element.get("Id"): element.attrib["Target"] for element in relationships}
    target = targets[ids[sheet]]
    return target.removeprefix("/") if target.startswith("/") else f"xl/{target}"
