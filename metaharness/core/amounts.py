"""Reads and shows amounts as people write them, such as $20, 500k, 1h30m and 2GB.

Each reader takes a number or text, and raises ValueError with the cause if it is negative, too large or ambiguous.
"""

import math
import re
import unicodedata
from collections.abc import Mapping

_MAX_TEXT_LENGTH = 100
_MAX_QUOTED_LENGTH = 19

_GROUPED_DIGITS = r"(?!0)\d{1,3}(?:[, \xa0\u202f']\d{3})+"  # 1,000 or 1 000 or 1'000
_PLAIN_DIGITS = r"\d[\d_]*+"  # 1000 or 1_000
_NUMBER = rf"(?:(?:{_GROUPED_DIGITS}|{_PLAIN_DIGITS})(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_THOUSANDS_WITH_COMMAS = r"(?<![\d.])(?!0)\d{1,3}(,\d{3})+(?![\d,])"
_THOUSANDS_WITH_POINTS = r"[1-9]\d{0,2}(\.\d{3})+"
_US_DOLLAR_SIGN = r"^(?:usd ?\$?|us ?\$|\$)|(?:usd|(?:us ?)?(?:\$|dollars?))$"  # At the start or at the end.
_OTHER_CURRENCY = r"(?<![a-z])(eur|euros?|gbp|jpy|cny|inr|chf|cad|aud)(?![a-z])|^[a-z]{1,2}\$"
# The gap after a unit in "1h30m", "1h, 30m" or "1 hour and 30 minutes". The e of 1e3 is not a unit.
_BETWEEN_TIME_PARTS = r"(?<=[a-z])(?<!\de)(?:,? and |,? *)(?=[\d.])"

_DOLLAR_UNITS = {"": 1, "k": 1e3}
_COUNT_UNITS = {"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}
_TIME_UNITS = {
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 604800),
}
# As in Docker, 1GB is 1024**3 bytes. pydantic's ByteSize is not used because it takes that for 1000**3.
_SIZE_UNITS = {
    **dict.fromkeys(["", "b", "bytes"], 1),
    **dict.fromkeys(["k", "kb", "ki", "kib"], 1024),
    **dict.fromkeys(["m", "mb", "mi", "mib"], 1024**2),
    **dict.fromkeys(["g", "gb", "gi", "gib"], 1024**3),
    **dict.fromkeys(["t", "tb", "ti", "tib"], 1024**4),
}


def dollars(value: object) -> float:
    """Read an amount of US dollars, such as 20, "$2.50" or "1k USD"."""
    text = re.sub(_US_DOLLAR_SIGN, "", _normalised(value)).strip()
    has_other_sign = any(character != "$" and unicodedata.category(character) == "Sc" for character in text)
    if has_other_sign or re.search(_OTHER_CURRENCY, text):
        raise _invalid(value, "is not an amount in US dollars, which all prices and budgets use")
    return _checked(value, _with_unit(text, _DOLLAR_UNITS), example='20 or "$2.50"')


def count(value: object) -> int:
    """Read a whole number, such as 200, "500k" or "2 million"."""
    text = _normalised(value)
    if re.fullmatch(_THOUSANDS_WITH_POINTS, text):
        raise _invalid(value, "is not a whole number: a point could mark decimals or thousands, so leave it out")
    number = _checked(value, _with_unit(text, _COUNT_UNITS), example='200, "500k" or "2M"')
    number = round(number, 6)  # In floating point, 1.1 times a million is not quite whole.
    if not number.is_integer():
        raise _invalid(value, "is not a whole number")
    return int(number)


def seconds(value: object) -> float:
    """Read a length of time, such as 90, "1h30m" or "1:30:00"."""
    text = _normalised(value)
    if re.fullmatch(r"\d+:\d\d", text):
        raise _invalid(value, 'is not an amount of time: it could be "1h30m" or "1m30s", so write the units')
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        text = f"{clock[1]}h{clock[2]}m{clock[3]}s"
    parts = re.split(_BETWEEN_TIME_PARTS, text)
    # A number on its own counts seconds, but the 30 of "1h30" needs a unit.
    units = _TIME_UNITS if len(parts) > 1 else {"": 1, **_TIME_UNITS}
    total = sum(_with_unit(part, units) for part in parts)
    return _checked(value, total, example='"45s", "30m" or "1h30m"')


def size(value: object) -> int:
    """Read a number of bytes, such as "512MB" or "2 GiB"."""
    return int(_checked(value, _with_unit(_normalised(value), _SIZE_UNITS), example='"512MB" or "2GB"'))


def _normalised(value: object) -> str:
    """Return the value in lower case, or an empty string if it is not text or is too long to be an amount."""
    if isinstance(value, str) and len(value.strip()) <= _MAX_TEXT_LENGTH:
        return value.strip().lower()
    return ""


def _with_unit(text: str, units: Mapping[str, float]) -> float:
    """Return the value of a number that is followed by one of the units, or NaN for any other text."""
    match = re.fullmatch(rf"(?P<number>{_NUMBER})\s*(?P<unit>[a-z]*)", text)
    if not match or match["unit"] not in units:
        return math.nan
    return float(re.sub(r"[,_'\s]", "", match["number"])) * units[match["unit"]]


def _checked(value: object, from_text: float, example: str) -> float:
    """Return `value` if it is a number and otherwise `from_text`, provided that is finite and not negative."""
    number = from_text
    if isinstance(value, int | float) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
    if math.isfinite(number) and number >= 0:
        return number

    text = _normalised(value)
    problem = f"is not an amount such as {example}"
    if math.isinf(number):
        problem += ": it is too large"
    elif number < 0 or re.match(r"\$?[-\u2212]", text):
        problem += ": it is negative"
    elif re.search(r"\d,\d", text) and not re.search(_THOUSANDS_WITH_COMMAS, text):
        problem += ": a comma could mark decimals or thousands, so write 1.5 or 1500"
    raise _invalid(value, problem)


def _invalid(value: object, problem: str) -> ValueError:
    """Return the error for a value. A long value is not quoted, because it may be an API key in the wrong place."""
    is_short_text = isinstance(value, str) and len(value) <= _MAX_QUOTED_LENGTH
    is_short_number = isinstance(value, int | float) and abs(value) < 10**_MAX_QUOTED_LENGTH
    subject = repr(value) if is_short_text or is_short_number else "the value"
    return ValueError(f"{subject} {problem}")


def show_seconds(total: float) -> str:
    """Show a length of time, such as "45s", "2m05s" or "1h30m"."""
    minutes, rest = divmod(round(total), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    if minutes:
        return f"{minutes}m{rest:02}s"
    return f"{rest}s"


def show_score(score: float | None, *, signed: bool = False) -> str:
    """Show a score with three decimals, or with two significant digits if it is small. None is shown as nothing."""
    if score is None:
        return ""
    decimals = _decimals_for_two_digits(score) if 1e-10 < abs(score) < 0.01 else 3
    sign = "+" if signed else ""
    return f"{score:{sign}z.{decimals}f}"


def show_change(change: float | None) -> str:
    """Show a difference between scores, with its sign."""
    return show_score(change, signed=True)


def show_dollars(usd: float | None) -> str:
    """Show dollars and cents, or two significant digits for less than ten cents."""
    if usd is None:
        return "unpriced"
    if usd == 0 or usd >= 0.1:
        return f"${usd:,.2f}"
    return f"${usd:.{_decimals_for_two_digits(usd)}f}"


def _decimals_for_two_digits(number: float) -> int:
    return 1 - math.floor(math.log10(abs(number)))
