"""What every format is read into, and the limits on it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from metaharness.core.errors import UserError, suggest
from metaharness.core.records import Json, as_text
from metaharness.tasks.base import normalise

MAX_BYTES = 1024**3
MAX_ROWS = 2_000_000
MAX_VALUES = 20_000_000
Row = tuple[int, dict[str, Json]]  # its number, and its values


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", normalise(name))


def count_named(names: Iterable[str], expected: Collection[str]) -> int:
    return len(set(map(column_key, expected)).intersection(map(column_key, names)))


def is_blank(row: dict[str, Json]) -> bool:
    return all(value is None or (isinstance(value, str) and not value.strip()) for value in row.values())


@dataclass
class Table:
    """A reader fills it in.

    `faults` are values that could not be read, and `doubts` those that may not be what was meant: the first in each
    column, as its row's number and the words. They are held back, since most columns are never used.
    """

    path: Path
    rows: list[Row] = field(default_factory=list)
    unit: str = "line"  # what the number of a row counts
    sheet: str | None = None
    notices: list[str] = field(default_factory=list)
    faults: dict[str, tuple[int, str, str]] = field(default_factory=dict)
    doubts: dict[str, tuple[int, str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for _, row in self.rows for name in row))

    def where(self, number: int, *, short: bool = False) -> str:
        file = self.path.name if short else self.path
        sheet = "" if self.sheet is None else f", sheet {self.sheet!r}"
        return f"{file}:{number}" if self.unit == "line" else f"{file}{sheet}, row {number}"

    def has_column(self, wanted: str) -> bool:
        return column_key(wanted) in map(column_key, self.columns)

    def column(self, wanted: str) -> str:
        """The column of that name, or else the only one that differs from it in case or spacing."""
        columns = self.columns
        alike = [name for name in columns if column_key(name) == column_key(wanted)]
        if wanted in columns or len(alike) == 1:
            return wanted if wanted in columns else alike[0]
        if alike:
            problem = f"has both {alike[0]!r} and {alike[1]!r}, and either could be {wanted!r}"
            raise UserError(problem, "Name one of them exactly.", where=self.path)
        raise UserError(f"has no column {wanted!r}", suggest(wanted, filter(None, columns)), where=self.path)

    def ids(self, wanted: str | None) -> list[str | None]:
        """Each row's id, from the column of that name. With no name, rows have none."""
        if wanted is None:
            return [None] * len(self.rows)
        self.merge_spellings([wanted])
        column, ids = self.column(wanted), list[str | None]()
        self.check_columns([column])
        for number, row in self.rows:
            value = row.get(column)
            if value is None or not as_text(value).strip():
                raise UserError(f"{column!r} is empty", "Give every row an id.", where=self.where(number))
            ids.append(re.sub(r"^(\d+)\.0$", r"\1", as_text(value).strip()))  # pandas may save 7 as 7.0
        return ids

    def merge_spellings(self, wanted: Collection[str | None]) -> None:
        """Give one spelling to each of these keys, where rows differ in it. Two in one row are two columns."""
        spellings: dict[str, list[str]] = {column_key(name): [] for name in wanted if name}
        for name, _ in Counter(name for _, row in self.rows for name in row).most_common():
            spellings.get(column_key(name), []).append(name)
        for names in spellings.values():
            alike = set(names)
            if len(names) > 1 and all(len(alike.intersection(row)) < 2 for _, row in self.rows):
                kept = next((name for name in names if name in wanted), names[0])
                self.rows = [(n, {kept if k in alike else k: v for k, v in row.items()}) for n, row in self.rows]
                self.notices.append(f"{self.path.name}: {names[0]!r} and {names[1]!r} were read as one column.")

    def check_columns(self, needed: Collection[str | None], *, whole_rows: bool = False) -> list[str]:
        """Raises for a fault in a needed column, and returns what the user must be told."""
        notices = list(self.notices)
        for name, (number, problem, fix) in self.faults.items():
            if name in needed:
                raise UserError(f"{name!r} {problem}", fix, where=self.where(number))
            if whole_rows:
                notices.append(f"{self.where(number, short=True)}: {name!r} {problem}. Such values are left empty.")
        for name, (number, doubt) in self.doubts.items():
            if whole_rows or name in needed:
                notices.append(f"{self.where(number, short=True)}: {name!r} {doubt}.")
        return notices

    unify = merge_spellings  # DEPRECATED: use merge_spellings
    review = check_columns  # DEPRECATED: use check_columns


def check_unpacked(path: Path, *, rows: int = 0, values: int = 0, size: int = 0) -> None:
    """The size of a compressed file says nothing of what it holds."""
    for amount, limit, words in (
        (rows, MAX_ROWS, "2 million rows"),
        (values, MAX_VALUES, "20 million values"),
        (size, MAX_BYTES, "1 GB once unpacked"),
    ):
        if amount > limit:
            raise UserError(f"holds more than {words}", "Use a sample of it.", where=path)
