"""Converts between DataFrames and JSON values. No value changes its type or is dropped without an error."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from metaharness.core.errors import UserError, suggest
from metaharness.core.records import Json
from metaharness.report.types import ListedCandidate

_MAX_DEPTH = 60
_FILL_OR_DROP = "Fill it in, or drop the row."
_MEASURES = ("score", "tokens", "usd", "seconds")
_LEADING_COLUMNS = ("id", "name", "status", *_MEASURES, "frontier", "promoted", "parents", "hypothesis")


def to_frame(columns: Sequence[str], rows: Sequence[Sequence[Json]]) -> pd.DataFrame:
    return pd.DataFrame({name: _series([row[index] for row in rows]) for index, name in enumerate(columns)})


def candidates_frame(listed: Sequence[ListedCandidate]) -> pd.DataFrame:
    """Make a table of candidates. The leading columns are there even if it has no rows."""
    candidates = [candidate.to_json() for candidate in listed]
    all_keys = [key for candidate in candidates for key in candidate]
    columns = list(dict.fromkeys([*_LEADING_COLUMNS, *all_keys]))
    rows = [[candidate.get(column) for column in columns] for candidate in candidates]
    return to_frame(columns, rows).astype(dict.fromkeys(_MEASURES, float))


def _series(values: list[Json]) -> "pd.Series[Json]":
    """Choose the column's type, because pandas would turn whole numbers into floats if any value is missing."""
    present = [value for value in values if value is not None]
    types = {type(value) for value in present}
    has_gaps = len(present) < len(values)
    if types == {int} and has_gaps:
        fits_64_bits = all(-(2**63) <= value < 2**63 for value in present)
        return pd.Series(values, dtype="Int64" if fits_64_bits else object)
    if types == {bool} and has_gaps:
        return pd.Series(values, dtype="boolean")
    return pd.Series(values, dtype=None if len(types) == 1 else object)


def to_episode_rows(
    frame: pd.DataFrame, input: str | Sequence[str], target: str | None, group: str | None
) -> list[dict[str, Json]]:
    """Return a dict for each row, with its "input" and, where a column is named, its "target" and "group".

    If `input` is a list of columns, each row's input is a dict of them.
    """
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"`data` is a {type(frame).__name__}, not a pandas DataFrame", "Convert it first.")
    if frame.empty:
        raise UserError("the DataFrame has no rows", "Put one episode in each row.")
    if isinstance(input, list | tuple):
        input_columns = list(input)
        fields = {"input": _columns_as_dicts(frame, input_columns)}
    else:
        input_columns = [input]
        fields = {"input": _column(frame, input)}
    if target is not None:
        fields["target"] = _column(frame, target)
    if group is not None:
        fields["group"] = _column(frame, group)
    if target in input_columns:
        fix = "Take it out of `input`: a harness must not be given the answer."
        raise UserError(f"{target!r} is both an input and the target", fix)
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def _columns_as_dicts(frame: pd.DataFrame, names: Sequence[object]) -> list[Json]:
    if not names:
        raise UserError("`input` names no column", "Name the column that the harness is given.")
    keys = [str(name) for name in names]
    columns = [_column(frame, name) for name in names]
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _column(frame: pd.DataFrame, name: object) -> list[Json]:
    """Return a column's values. Reading by row would give all cells one type, and turn whole numbers into floats."""
    indexes = [index for index, label in enumerate(frame.columns) if isinstance(name, Hashable) and label == name]
    if not indexes:
        raise UserError(f"the DataFrame has no column {name!r}", suggest(str(name), map(str, frame.columns)))
    if len(indexes) > 1:
        raise UserError(f"the DataFrame has {len(indexes)} columns called {name!r}", "Rename or drop all but one.")
    values = []
    for label, cell in zip(frame.index, frame.iloc[:, indexes[0]].array, strict=True):
        try:
            values.append(_cell(cell))
        except UserError as error:
            raise UserError(f"{name!r} {error.problem}", error.fix, where=f"the DataFrame's row {label!r}") from None
    return values


def _cell(cell: object) -> Json:
    """Convert a whole cell, which may not be missing or blank."""
    if isinstance(cell, float | np.floating) and math.isnan(cell):
        fix = f'{_FILL_OR_DROP} pandas reads the text "NA" as NaN unless keep_default_na=False.'
        raise UserError("is missing", fix)
    value = _to_json(cell, depth=0)
    if value is None:
        raise UserError("is missing", _FILL_OR_DROP)
    if isinstance(value, str) and not value.strip():
        raise UserError("is empty", _FILL_OR_DROP)
    return value


def _to_json(value: object, depth: int) -> Json:
    if depth > _MAX_DEPTH:
        raise UserError(f"is nested more than {_MAX_DEPTH} deep", "Flatten it.")
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            raise UserError(f"holds {value}, which JSON cannot store", "Replace it, or drop the row.")
        return float(str(value))  # Going through text keeps a 32-bit 0.1 as 0.1.
    if isinstance(value, str):
        if value.encode(errors="replace").decode() != value:
            raise UserError("holds half of a character, such as \\ud83d", "Correct the text.")
        return json.loads(json.dumps(value))  # This turns a subclass, such as an enum's member, into its plain text.
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_to_json(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise UserError("holds a dict whose keys are not all text", "Convert them with str().")
        return {_to_json(key, depth + 1): _to_json(item, depth + 1) for key, item in value.items()}
    fix = "Convert the column to the form that the harness should get, for example with .astype(str)."
    raise UserError(f"holds a {type(value).__name__}, which JSON cannot store", fix)
