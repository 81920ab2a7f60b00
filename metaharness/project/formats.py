"""Formats results as JSON and CSV, the same way for a file and for standard output."""

import json
import math
from collections.abc import Iterator
from typing import Any

from metaharness.core.text import csv_line, escape_formula
from metaharness.project.results import QueryResult


def to_json(value: Any) -> str:
    """Return an indented JSON document."""
    return json.dumps(_without_nan(value), indent=2, default=str) + "\n"


def json_text(result: QueryResult) -> str:
    """Return a query's result as a JSON list, with an object for each row."""
    return to_json([dict(zip(result.unique_columns, row, strict=True)) for row in result.rows])


def csv_lines(result: QueryResult) -> Iterator[str]:
    """Yield a query's result as CSV. Text that a spreadsheet would run as a formula is escaped."""
    for row in [result.columns, *result.rows]:
        yield csv_line([str(value) if isinstance(value, float) else escape_formula(cell_text(value)) for value in row])


def cell_text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(_without_nan(value), ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _without_nan(value: Any) -> Any:
    """Replace NaN and infinity, which JSON does not have, with None."""
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _without_nan(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
