"""Prints lines and tables. Text from a harness, a model or a data file is never read as markup or an escape code."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metaharness.core.text import escape_controls

_FOLDED_WIDTH = 18  # a column is never folded to less than this
_COLUMN_GAP = 2
_NUMBER = re.compile(r"[-+$]?[\d,.]+(e[-+]?\d+)?")
_PATCH_COLOURS = {"+": 32, "-": 31, "@": 36}  # ANSI green, red and cyan


def silence(stream: TextIO) -> None:
    """Send a stream that can no longer be written to the null device, so that Python's last flush does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def console() -> Console:
    """Return a console for standard output. A pipe has no width, so nothing that goes into one is wrapped."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 100_000)


def say(text: str = "", style: str = "", *, verbatim: bool = False) -> None:
    """Print a text, wrapped between words. A `verbatim` text is not wrapped."""
    console().print(Text(escape_controls(text), style), soft_wrap=verbatim or not sys.stdout.isatty())


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Print names and values in two columns, leaving out those whose value is empty."""
    shown = [(name, value) for name, value in facts if value]
    width = max((len(name) for name, _ in shown), default=0) + _COLUMN_GAP
    for name, value in shown:
        say(name.ljust(width) + value.replace("\n", "\n" + " " * width))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table without cropping any cell. Long text is folded, and a table that is still too wide is a list."""
    output = console()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    least_width = -_COLUMN_GAP
    for index, heading in enumerate(headings):
        cells = [escape_controls(row[index]) for row in rows]
        width = max(map(cell_len, [escape_controls(heading), *cells]))
        least_width += min(width, _FOLDED_WIDTH) + _COLUMN_GAP
        table.add_column(
            Text(escape_controls(heading)),
            justify="right" if _are_numbers(cells) else "left",
            overflow="fold",
            no_wrap=width <= _FOLDED_WIDTH,
        )

    if least_width > output.width:
        for row in rows:
            print_facts(zip(headings, row, strict=True))
            say()
        return

    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    with output.capture() as captured:
        output.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _are_numbers(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return bool(filled) and all(_NUMBER.fullmatch(cell) for cell in filled)


def print_patch(patch: str) -> None:
    """Print a unified diff in colour. This bypasses rich, which would take minutes over a large file."""
    output = console()
    has_colour = output.color_system is not None and not output.no_color
    for line in escape_controls(patch).removesuffix("\n").split("\n"):
        colour = _PATCH_COLOURS.get(line[:1])
        if has_colour and colour:
            print(f"\x1b[{colour}m{line}\x1b[0m")
        else:
            print(line)
