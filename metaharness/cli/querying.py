"""The `sql` command."""

import itertools
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from metaharness.cli.reading import Unseal, finite, open_project, print_json


class RowsForm(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(finite(value), ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="DuckDB SQL; SHOW TABLES lists the views.")],
    form: Annotated[RowsForm, Option("--format")] = RowsForm.table,
    unseal: Unseal = False,
) -> None:
    """Query the archive."""
    from metaharness.archive.layout import FOLDER, Layout, project_root
    from metaharness.archive.query import run_if_current
    from metaharness.text import csv_line, safe, spreadsheet

    table = None if unseal else run_if_current(Layout(project_root(Path()) / FOLDER), query)
    table = table or open_project().sql(query, unseal=unseal)
    if form == RowsForm.json:
        names: list[str] = []
        for name in table.columns:  # a join can repeat a name, and an object cannot
            suffixed = (f"{name}_{n}" for n in itertools.count(1) if f"{name}_{n}" not in [*names, *table.columns])
            names.append(next(suffixed) if name in names else name)
        print_json([dict(zip(names, row, strict=True)) for row in table.rows])
    elif form == RowsForm.csv:
        shown = safe if sys.stdout.isatty() else str
        for row in [table.columns, *table.rows]:
            sys.stdout.write(csv_line([str(v) if isinstance(v, float) else shown(spreadsheet(_cell(v))) for v in row]))
    else:
        from metaharness.report.printing import print_table

        cells = [
            [f"{v:.{6 if abs(v) < 1e5 else 15}g}" if isinstance(v, float) else _cell(v) for v in row]
            for row in table.rows
        ]
        print_table(table.columns, cells)
