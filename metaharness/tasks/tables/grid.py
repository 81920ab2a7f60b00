"""Rows of cells to a table, for CSV and sheets alike: finds the header, and names the values."""

from collections import Counter
from collections.abc import Collection

from metaharness.core.errors import UserError
from metaharness.tasks.tables.table import Table, column_key, count_named

TOP = 20  # rows, among which the header is looked for
Record = tuple[int, list[str]]


def shows_header(records: list[Record], expected: Collection[str]) -> bool:
    return any(count_named(cells, expected) > 1 for _, cells in records[:TOP])


def _header_index(records: list[Record], expected: Collection[str]) -> int:
    """The first row with the most expected names; or else the first that fills more than a title's one cell."""
    named = [count_named(cells, expected) for _, cells in records[:TOP]]
    if max(named) > 1:
        return named.index(max(named))
    return next((index for index, (_, cells) in enumerate(records) if any(cells[1:])), 0)


def check_names(names: list[str], where: object) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"has two columns named {twice[0]!r}", "Rename one.", where=where)


def fill(table: Table, records: list[Record], expected: Collection[str], delimiter: str = "") -> Record:
    """Returns the header."""
    start, file, unit = _header_index(records, expected), table.path.name, table.unit
    (top, header), body = records[start], records[start + 1 :]
    if start:
        table.notices.append(f"{file}: {unit} {top} was taken as the header, and what is above it as a title.")
    check_names(header, table.where(top))
    keys, unnamed = list(map(column_key, header)), {index for index, name in enumerate(header) if not name}
    for line, cells in body:
        if any(cells[len(header) :]):
            problem = f"has {len(cells)} values, and the header on line {top} has {len(header)}"
            raise UserError(problem, f"Put quotes around a value that holds {delimiter!r}.", where=table.where(line))
        if [cells[0].lstrip("\ufeff"), *cells[1:]] == header or cells == header:  # files joined, each with its BOM
            table.notices.append(f"{file}: {unit} {line} repeats the header, and was left out.")
            continue
        if cells[0].casefold() == header[0].casefold() and list(map(column_key, cells)) == keys:
            table.notices.append(f"{file}: {unit} {line} looks like a header, and was kept as an episode.")
        if len(cells) < len(header) and (name := header[len(cells)]):
            table.doubts.setdefault(name, (line, "is missing, as the row is shorter than the header"))
        # pandas saves its row numbers in a first column with no name.
        if unnamed and any(
            cell and index in unnamed and not (index == 0 and cell.isdigit()) for index, cell in enumerate(cells)
        ):
            table.notices.append(f"{table.where(line, short=True)}: values under no column name are left out.")
            unnamed.clear()
        table.rows.append((line, {name: cell for name, cell in zip(header, cells, strict=False) if name}))
    return top, header
