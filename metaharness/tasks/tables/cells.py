"""Turns a sheet's cell into text. The text is what the sheet shows, wherever that loses nothing."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from metaharness.core.files.decoding import normalise_newlines

_SIGNIFICANT_DIGITS = 15  # A spreadsheet works to this many digits, and so shows the sum of 0.1 and 0.2 as 0.3.
# The number formats that are applied, such as 000, 0.00, #,##0 and 0%.
_SIMPLE_FORMAT = re.compile(r"(?P<commas>#,##(?=0(?!0)))?(?P<whole>0{1,30})(?:\.(?P<decimals>0{1,30}))?(?P<percent>%?)")
# A workbook writes a character that XML cannot hold as _xHHHH_: a control character, half of an emoji, or the
# underscore that would start such a code. Any other code is literal text, whose own escape openpyxl has removed.
_ESCAPE = re.compile(r"_x((?i:00[01][0-9A-F]|D[89A-F][0-9A-F]{2}|FFF[EF]|005F))_")


@dataclass(frozen=True, slots=True)
class Cell:
    """The text of a cell, with any warning about it. If it could not be read, `error` has the problem and the fix."""

    text: str
    warning: str | None = None
    error: tuple[str, str] | None = None


def to_cell(value: object, number_format: str) -> Cell:
    """Return the cell for a value that openpyxl has read."""
    if isinstance(value, bool):
        return Cell(str(value).upper())
    if isinstance(value, int | float):
        return _number_cell(value, number_format)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time | timedelta):
        text = str(value)
        return Cell(text, f"is a date or time, and is read as {text!r}. For another form, store the column as text")
    return Cell(normalise_newlines(_unescape(str(value))).strip())


def _unescape(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # This joins the halves of an emoji.


def _number_cell(value: float, number_format: str) -> Cell:
    number = Decimal(value if isinstance(value, int) else f"{value:.{_SIGNIFICANT_DIGITS}g}")
    if not number.is_finite():
        return Cell(str(value), error=("is not a finite number", "Replace it."))
    plain = f"{number:f}"
    if number.adjusted() >= _SIGNIFICANT_DIGITS:
        return Cell(plain, f"is read as {plain}, but a sheet keeps only 15 digits. Store long numbers as text")
    if number_format.lower() in ("general", "@"):
        return Cell(plain)
    if formatted := _apply_format(number, number_format):
        return Cell(formatted)
    return Cell(plain, f"has the number format {number_format}, and is read as the number that is stored, {plain}")


def _apply_format(number: Decimal, number_format: str) -> str | None:
    """Return a number as the sheet shows it, or None if the format is not a simple one or would round the number."""
    parts = _SIMPLE_FORMAT.fullmatch(number_format)
    if not parts:
        return None
    if parts["percent"]:
        number *= 100
    decimals = len(parts["decimals"] or "")
    width = len(parts["whole"])
    if decimals:
        width += len(".") + decimals
    if number.is_signed():
        width += len("-")
    separator = "," if parts["commas"] else ""
    text = f"{number:0{width}{separator}.{decimals}f}"
    if Decimal(text.replace(",", "")) != number:
        return None
    return text + parts["percent"]
