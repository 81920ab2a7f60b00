"""Lines and tables on a terminal. Text from a harness, a model or a data file is never markup or an escape code."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from metaharness.core.text import safe

_FOLDED_WIDTH = 18
_NUMBER = re.compile(r"[-+$]?[\d,.]+(e[-+]?\d+)?|")


def silence(stream: TextIO) -> None:
    """Point a stream that cannot be written at nothing, so that Python's own last flush does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def console() -> Console:
    """A pipe has no width, so nothing that goes into one is wrapped."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 100_000)


def say(text: str = "", style: str = "", *, verbatim: bool = False) -> None:
    """Prose is wrapped between words; `verbatim` text is left as it is."""
    console().print(Text(safe(text), style), soft_wrap=verbatim or not sys.stdout.isatty())


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """No cell is ever cropped. Long text is folded, and a table that still does not fit is shown row by row."""
    out, table = console(), Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    needed = -2
    for index, heading in enumerate(headings):
        cells = [safe(row[index]) for row in rows]
        numeric = any(cells) and all(map(_NUMBER.fullmatch, cells))
        width = max(map(cell_len, [safe(heading), *cells]))
        needed += min(width, _FOLDED_WIDTH) + 2
        justify: JustifyMethod = "right" if numeric else "left"
        table.add_column(Text(safe(heading)), justify=justify, overflow="fold", no_wrap=width <= _FOLDED_WIDTH)
    if needed > out.width:
        for row in rows:
            print_facts(zip(headings, row, strict=True))
            say()
        return
    for row in rows:
        table.add_row(*(Text(safe(cell)) for cell in row))
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    shown = [(name, value) for name, value in facts if value]
    width = max((len(name) for name, _ in shown), default=0) + 2
    for name, value in shown:
        say(name.ljust(width) + value.replace("\n", "\n" + " " * width))
