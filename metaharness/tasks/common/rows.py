"""Checks on the rows of a table that the kinds share when they turn rows into episodes."""

from collections.abc import Mapping

from metaharness.core.errors import UserError
from metaharness.core.records import Json
from metaharness.tasks.tables import Table


def stripped(value: Json) -> Json:
    """Return a cell's value, without the space around it if it is text."""
    return value.strip() if isinstance(value, str) else value


def required_value(row: Mapping[str, Json], column: str, where: str) -> Json:
    """Return a cell's stripped value, or raise UserError if it has none."""
    value = stripped(row.get(column))
    if value in (None, "", []):
        raise empty_cell_error(row, column, where)
    return value


def empty_cell_error(row: Mapping[str, Json], column: str, where: str) -> UserError:
    state = "empty" if column in row else "missing"
    return UserError(f"{column!r} is {state}", "Fill it in, or delete the row.", where=where)


def check_distinct_columns(table: Table, input_column: str, target_column: str | None) -> None:
    """Refuse to read one column as both the input and the target, which would hand the harness the answer."""
    if input_column == target_column:
        problem = f"{input_column!r} is both the input and the target"
        raise UserError(problem, "Name two different columns with `input` and `target`.", where=table.path)
