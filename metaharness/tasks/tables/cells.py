"""A sheet's cell as text: what the sheet shows, wherever that loses nothing."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from metaharness.tasks.tables.text import plain_newlines


@dataclass(frozen=True, slots=True)
class Cell:
    """See `Table` for doubts and faults."""

    text: str
    doubt: str = ""
    fault: tuple[str, str] | None = None


def to_cell(value: object, number_format: str) -> Cell:
    if isinstance(value, bool):
        return Cell(str(value).upper())
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, date | time | timedelta):
        text = str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
        return Cell(text, f"is a date or time, and is read as {text!r}. For another form, store the column as text")
    return Cell(plain_newlines(_unescaped(str(value))).strip())


def _unescaped(text: str) -> str:
    """XML cannot hold control characters, so a workbook writes them as _x000D_. An emoji may be two such halves."""
    if "_x" not in text:
        return text
    text = re.sub(r"_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _number(value: float, number_format: str) -> Cell:
    # A spreadsheet works to 15 digits, and so shows the sum of 0.1 and 0.2 as 0.3.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if not number.is_finite():
        return Cell(str(value), fault=("is not a finite number", "Replace it."))
    plain = f"{number:f}"
    if number.adjusted() >= 15:
        return Cell(plain, f"is read as {plain}, but a sheet keeps only 15 digits. Store long numbers as text")
    if number_format.lower() in ("general", "@"):
        return Cell(plain)
    if form := re.fullmatch(r"(#,##(?=0(?!0)))?(0{1,30})(?:\.(0{1,30}))?(%?)", number_format):
        shown, places = number * (100 if form[4] else 1), len(form[3] or "")
        width = len(form[2]) + (places and places + 1) + shown.is_signed()
        text = f"{shown:0{width}{',' if form[1] else ''}.{places}f}"
        if Decimal(text.replace(",", "")) == shown:
            return Cell(text + form[4])
    return Cell(plain, f"has the number format {number_format}, and is read as the number that is stored, {plain}")
