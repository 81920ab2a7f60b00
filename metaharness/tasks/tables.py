"""Reads users' CSV and JSONL files. Nothing is retyped or dropped in silence."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from metaharness.errors import UserError, suggest
from metaharness.records import Json, storable
from metaharness.tasks.base import normalise

MAX_BYTES = 1024**3
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_RESAVE = "Save it as CSV or JSONL, in UTF-8."
_Record = tuple[int, list[str]]
Row = tuple[int, dict[str, Json]]  # the line that it starts on, and its values


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]
    notices: list[str]

    def has_column(self, wanted: str) -> bool:
        return _column_key(wanted) in map(_column_key, self.columns)

    def column(self, wanted: str) -> str:
        """The column of that name, or else the only one that differs from it in case or spacing."""
        alike = [name for name in self.columns if _column_key(name) == _column_key(wanted)]
        if wanted in self.columns or len(alike) == 1:
            return wanted if wanted in self.columns else alike[0]
        fix = suggest(wanted, [name for name in self.columns if name])
        raise UserError(f"has no column {wanted!r}", fix, where=self.path)


def _column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", normalise(name))


def read_table(path: Path, expected: Collection[str]) -> Table:
    """`expected` are names that the header may have; they tell it from a title above it."""
    notices: list[str] = []
    text = _decode(path, notices)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"', text)
    rows = _json_rows(path, text) if is_json else _csv_rows(path, text, expected, notices)
    if not rows:
        raise UserError("has no rows", "Put one episode in each row, below a header if it is CSV.", where=path)
    return Table(path, list(dict.fromkeys(name for _, row in rows for name in row)), rows, notices)


def _decode(path: Path, notices: list[str]) -> str:
    if not path.is_file():
        raise UserError("is not a plain file" if path.exists() else "no such file", "Check the path.", where=path)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"is larger than {MAX_BYTES >> 30} GB", "Use a sample of it.", where=path)
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if data.startswith((b"PK\x03\x04", b"PAR1", b"\x1f\x8b", b"\xd0\xcf")):
        raise UserError("is a spreadsheet, an archive or other binary data", _RESAVE, where=path)
    if encoding.startswith("utf-8") and (at := data.find(b"\0")) >= 0:
        raise UserError("has a NUL byte", _RESAVE, where=f"{path}:{len(data[: at + 1].splitlines())}")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        where = f"{path}:{len(data[: error.start + 1].splitlines())}"
        # Any valid multi-byte character means that this is damaged UTF-8, not a Windows file.
        if encoding != "utf-8" or not data.decode(errors="ignore").isascii():
            raise UserError(f"is not valid {encoding.upper()}", _RESAVE, where=where) from None
        try:
            text = data.decode("cp1252")
        except UnicodeDecodeError:
            raise UserError("is neither UTF-8 nor Windows-1252", _RESAVE, where=where) from None
        notices.append(f"{path.name} is not UTF-8, so it was read as Windows-1252.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _json_rows(path: Path, text: str) -> list[Row]:
    """One object after another, however they are laid out, or one array of objects."""
    decoder, rows = json.JSONDecoder(object_pairs_hook=_unique_keys), []
    gap = re.compile(r"[\s,\ufeff]*")
    is_array = text.lstrip().startswith("[") and text.rstrip().endswith("]")
    if is_array:
        text = text.replace("[", " ", 1).rstrip()[:-1]
    position, counted, line = 0, 0, 1
    while (position := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        fix = 'Write one object a line, such as {"input": "...", "target": "..."}.'
        try:
            value, position = decoder.raw_decode(text, position)
            rows.append((line, storable(value)))
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise UserError(f"is not valid JSON: {reason}", fix, where=f"{path}:{line}") from None
        if not isinstance(value, dict):
            raise UserError("is not a JSON object", fix, where=f"{path}:{line}")
    return rows


def _unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return dict(pairs)


def _records(path: Path, text: str, delimiter: str, *, strict: bool, quoted: bool = True) -> Iterator[_Record]:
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


def _regularity(path: Path, text: str, delimiter: str) -> float:
    """The share of the first rows that have the commonest width; 0 if that is one cell."""
    widths = Counter(len(cells) for _, cells in _records(path, text[:200_000], delimiter, strict=False))
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
    return count / widths.total() if width > 1 else 0


def _split(path: Path, text: str, delimiter: str) -> list[_Record]:
    try:
        return list(_records(path, text, delimiter, strict=True))
    except UserError:
        bare = list(_records(path, text, delimiter, strict=True, quoted=False))
        if delimiter == "\t" and len({len(cells) for _, cells in bare}) == 1:  # most TSV has no quoting at all
            return bare
        raise


def _header_index(records: list[_Record], expected: Collection[str]) -> int:
    """The first row with the most expected names; or else the first that fills more than a title's one cell."""
    wanted = set(map(_column_key, expected))
    named = [len(wanted & set(map(_column_key, cells))) * (len(cells) > 1) for _, cells in records[:20]]
    if max(named) > 1:
        return named.index(max(named))
    return next((index for index, (_, cells) in enumerate(records) if any(cells[1:])), 0)


def _swallower(records: list[_Record], delimiter: str) -> int | None:
    """The line of a value whose inner lines look like rows, as they do after a quote that was left open."""
    columns = {(index, cell) for _, cells in records for index, cell in enumerate(cells) if cell}
    for line, cells in records:
        for inner in (part.split(delimiter) for cell in cells if "\n" in cell for part in cell.split("\n")):
            if len(inner) == len(cells) > 1 and not columns.isdisjoint(enumerate(inner)):
                return line
    return None


def _csv_rows(path: Path, text: str, expected: Collection[str], notices: list[str]) -> list[Row]:
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's own hint
        delimiter, text = declared[1], text[declared.end() - 1 :]
    else:  # the comma last, since a tie means that it is only punctuation
        shares = {candidate: _regularity(path, text, candidate) for candidate in "\t;|,"}
        delimiter = max(shares, key=shares.__getitem__) if any(shares.values()) else ","
    records = _split(path, text, delimiter)
    if not records:
        return []
    if line := _swallower(records, delimiter):
        notices.append(f"{path.name}:{line}: a quoted value here seems to hold whole rows. Is a quote left open?")
    start = _header_index(records, expected)
    header_line, header = records[start]
    if start:
        notices.append(f"{path.name}: line {header_line} was taken as the header, and what is above it as a title.")
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise UserError(f"has two columns named {twice[0]!r}", "Rename one.", where=f"{path}:{header_line}")
    rows = []
    for line, cells in records[start + 1 :]:
        if any(cells[len(header) :]):
            problem = f"has {len(cells)} values, and the header on line {header_line} has {len(header)}"
            raise UserError(problem, f"Put quotes around a value that holds {delimiter!r}.", where=f"{path}:{line}")
        if cells == header:
            notices.append(f"{path.name}: line {line} repeats the header, and was left out.")
        else:
            rows.append((line, {name: cell for name, cell in zip(header, cells, strict=False) if name}))
    return rows
