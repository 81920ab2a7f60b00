"""JSON and JSONL. Values keep their JSON types."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator

from metaharness.core.errors import UserError
from metaharness.core.records import Json, storable
from metaharness.tasks.tables.grid import check_names
from metaharness.tasks.tables.table import Row, Table, count_named, is_blank

_FIX = 'Write one object a line, such as {"input": "...", "target": "..."}.'
_SLIPS = (  # \0 stands where the parser stopped
    (r",\s*\0[}\]]|\0,\s*[}\]]", "Remove the comma before the closing bracket."),
    (r"\0(//|/\*|#)", "Remove the comment; JSON has none."),
    (r"\0('|True|False|None)", "This looks like Python's notation. Write the file with json.dumps."),
)
_Object = dict[str, Json]


def read_objects(table: Table, text: str, expected: Collection[str], one_row: bool) -> None:
    """One object after another, however they are laid out; an array of them; or one object that holds a table."""
    is_array = text.lstrip().startswith("[") and text.rstrip().endswith("]")
    rows = list(_objects(table, text.replace("[", " ", 1).rstrip()[:-1] if is_array else text))
    held = _held_rows(table, rows[0][1], expected, one_row) if len(rows) == 1 and not is_array else None
    if held is not None or (len(rows) > 1 and rows[0][0] == rows[-1][0]):  # the line would not tell rows apart
        table.unit, rows = "row", list(enumerate([row for _, row in rows] if held is None else held, 1))
    for number, row in rows:
        if not isinstance(row, dict):
            raise UserError("is not a JSON object", _FIX, where=table.where(number))
    table.rows = [(number, row) for number, row in rows if not is_blank(row)]


def _objects(table: Table, text: str) -> Iterator[Row]:
    decoder, gap = json.JSONDecoder(object_pairs_hook=_unique_keys), re.compile(r"[\s,\ufeff]*")
    position, counted, line, mended = 0, 0, 1, False
    while (position := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
            row = storable(value)
        except json.JSONDecodeError as error:
            # In an object of many lines the fault's own line helps; an unfinished line only shows on the next.
            at = error.lineno if re.match(r"[{\[][ \t]*\n", text[position : position + 80]) else line
            near = text[max(0, error.pos - 80) : error.pos] + "\0" + text[error.pos : error.pos + 80]
            fix = next((fix for sign, fix in _SLIPS if re.search(sign, near)), _FIX)
            raise UserError(f"is not valid JSON: {error.msg}", fix, where=table.where(at)) from None
        except (ValueError, RecursionError) as error:
            reason = "a value is nested more than 64 deep" if isinstance(error, RecursionError) else str(error)
            fix = "Write null for a missing value, not NaN." if "finite" in reason else _FIX
            raise UserError(f"is not valid JSON: {reason.split(';')[0]}", fix, where=table.where(line)) from None
        if not isinstance(row, dict):
            raise UserError("is not a JSON object", _FIX, where=table.where(line))
        if not mended and (mended := row != value):
            table.notices.append(f"{table.where(line, short=True)}: half a character, such as \\ud83d, is read as ?.")
        yield line, row


def _unique_keys(pairs: list[tuple[str, Json]]) -> _Object:
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return dict(pairs)


def _held_rows(table: Table, whole: _Object, expected: Collection[str], one_row: bool) -> list[Json] | None:
    """The rows in a lone object, as pandas and web services lay them out. None if it is a row itself."""
    file, named, values = table.path.name, count_named(whole, expected), list(whole.values())
    may_be_row = one_row and named > 0
    if values and all(isinstance(value, dict) and value for value in values):
        keys = list(dict.fromkeys(key for value in values for key in value))
        is_square = all(len(value) == len(keys) for value in values)
        if is_square and ((len(keys) > 1 and all(map(str.isdigit, keys))) or (named > 1 and not may_be_row)):
            table.notices.append(f"{file}: each key was read as a column.")
            return [{name: column[key] for name, column in whole.items()} for key in keys]
        if not named and (count_named(keys, expected) or all(map(str.isdigit, whole))):
            table.notices.append(f"{file}: the value of each key was read as a row.")
            return values
    is_columns = all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1
    lists = [name for name, value in whole.items() if isinstance(value, list) and dict in map(type, value)]
    if may_be_row:
        if is_columns:
            table.notices.append(f"{file} is one object, and was read as one episode.")
        return None
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list) and "data" not in lists:
        return list(_zipped(table, list(map(str, whole["columns"])), whole["data"]))
    if is_columns and (named > 1 or len(lists) < len(whole)) and not _has_header(whole, lists, expected):
        table.notices.append(f"{file}: each key was read as a column.")
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    lists = [name for name in lists if _has_header(whole, [name], expected)] or (lists if named < 2 else [])
    if len(lists) > 1:
        problem = f"has rows under both {lists[0]!r} and {lists[1]!r}"
        raise UserError(problem, "Save each list as a file of its own, or join them.", where=table.path)
    if lists:
        table.notices.append(f"{file}: the rows were taken from {lists[0]!r}.")
        return list(whole[lists[0]])
    if named > 1 and all(isinstance(value, list) for value in values):
        lengths = ", ".join(f"{name!r} has {len(value)}" for name, value in list(whole.items())[:10])
        raise UserError(f"has columns of different lengths: {lengths}", _FIX, where=table.path)
    return None


def _has_header(whole: _Object, lists: list[str], expected: Collection[str]) -> bool:
    return any(isinstance(whole[name][0], dict) and count_named(whole[name][0], expected) > 1 for name in lists)


def _zipped(table: Table, names: list[str], rows: list[Json]) -> Iterator[_Object]:
    check_names(names, table.path)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise UserError(f"row {number} of 'data' does not have a value for each of 'columns'", where=table.path)
        yield dict(zip(names, row, strict=True))
