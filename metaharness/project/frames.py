"""DataFrames in and out. Nothing is retyped or dropped in silence."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from metaharness.core.errors import UserError, suggest
from metaharness.core.records import Json

_MAX_DEPTH = 60


def to_frame(columns: Sequence[str], rows: Sequence[Sequence[Json]]) -> pd.DataFrame:
    return pd.DataFrame({name: _series([row[place] for row in rows]) for place, name in enumerate(columns)})


def _series(values: list[Json]) -> "pd.Series[Json]":
    """Left to itself, pandas makes floats of whole numbers that have a gap among them."""
    kinds, has_gaps = {type(value) for value in values} - {type(None)}, any(value is None for value in values)
    if kinds == {int} and has_gaps:
        fits = all(-(2**63) <= value < 2**63 for value in values if value is not None)
        return pd.Series(values, dtype="Int64" if fits else object)
    if kinds == {bool} and has_gaps:
        return pd.Series(values, dtype="boolean")
    return pd.Series(values, dtype=None if len(kinds) == 1 else object)


def to_rows(frame: pd.DataFrame, columns: Mapping[str, str | Sequence[str]]) -> list[dict[str, Json]]:
    """Each of `columns` takes one of the frame's, or several as a dict."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"`data` is a {type(frame).__name__}, not a pandas DataFrame", "Make one of it first.")
    if frame.empty:
        raise UserError("the DataFrame has no rows", "Put one episode in each row.")
    values: dict[str, list[Json]] = {}
    for role, named in columns.items():
        if role != "input" or not isinstance(named, list | tuple):
            values[role] = _column(frame, named)
        elif named:
            cells = zip(*(_column(frame, name) for name in named), strict=True)
            values[role] = [dict(zip(map(str, named), row, strict=True)) for row in cells]
        else:
            raise UserError("`input` names no column", "Name the one that the harness is given.")
    given = columns["input"] if isinstance(columns["input"], list | tuple) else [columns["input"]]
    if columns.get("target") in given:
        raise UserError(f"{columns['target']!r} is both an input and the target", "A harness must not get the answer.")
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _column(frame: pd.DataFrame, name: object) -> list[Json]:
    """A column at a time: a row of a DataFrame has one type, and would make floats of whole numbers."""
    places = [place for place, label in enumerate(frame.columns) if isinstance(name, Hashable) and label == name]
    if not places:
        raise UserError(f"the DataFrame has no column {name!r}", suggest(str(name), map(str, frame.columns)))
    if len(places) > 1:
        raise UserError(f"the DataFrame has {len(places)} columns called {name!r}", "Rename or drop all but one.")
    values = []
    for label, cell in zip(frame.index, frame.iloc[:, places[0]].array, strict=True):
        try:
            value = _plain(cell, 0)
            if value is None or (isinstance(value, str) and not value.strip()):
                raise UserError("is missing" if value is None else "is empty", "Fill it in, or drop the row.")
        except UserError as error:
            raise UserError(f"{name!r} {error.problem}", error.fix, where=f"the DataFrame's row {label!r}") from None
        values.append(value)
    return values


def _plain(value: object, depth: int) -> Json:
    if depth > _MAX_DEPTH:
        raise UserError(f"is nested more than {_MAX_DEPTH} deep", "Flatten it.")
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        if math.isnan(value) and not depth:
            fix = 'Fill it in, or drop the row. pandas reads the text "NA" as NaN unless keep_default_na=False.'
            raise UserError("is missing", fix)
        if not math.isfinite(value):
            raise UserError(f"holds {value}, which JSON cannot", "Replace it, or drop the row.")
        return float(str(value))  # by way of text, a 32-bit 0.1 stays 0.1
    if isinstance(value, str):
        if value.encode(errors="replace").decode() != value:
            raise UserError("holds half a character, such as \\ud83d", "Mend the text.")
        return json.loads(json.dumps(value))  # of a subclass, its text
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise UserError("holds a dict whose keys are not all text", "Convert them with str().")
        return {_plain(key, depth + 1): _plain(item, depth + 1) for key, item in value.items()}
    fix = "Convert the column to the form that the harness should get, as with .astype(str)."
    raise UserError(f"holds a {type(value).__name__}, which JSON cannot", fix)
