"""Amounts as people write them: $20, 500k, 1h30m, 2GB."""

import math
import re
import unicodedata
from collections.abc import Mapping

_MAX_LENGTH = 100
_NUMBER = r"(?:(?:(?!0)\d{1,3}(?:[, \xa0\u202f']\d{3})+|\d[\d_]*+)(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_MULTIPLES = {"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}
_SECONDS = {
    name: length
    for names, length in (
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}
_BYTES = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "i", "ib")
}


def _text(value: object) -> str:
    """Empty for what is too long to be an amount, so that no pattern meets it."""
    return value.strip().lower() if isinstance(value, str) and len(value.strip()) <= _MAX_LENGTH else ""


def _scaled(text: str, units: Mapping[str, float]) -> float:
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", text)
    return float(re.sub(r"[,_'\s]", "", match[1])) * units[match[2]] if match and match[2] in units else math.nan


def _refusal(value: object, problem: str) -> ValueError:
    """A long value is not repeated: it may be an API key, pasted in the wrong place."""
    is_short = len(value) < 20 if isinstance(value, str) else isinstance(value, int | float) and abs(value) < 1e19
    return ValueError(f"{repr(value) if is_short else 'the value'} {problem}")


def _amount(value: object, written: float, example: str) -> float:
    """`written` is what the value comes to if it is text."""
    number = written
    if isinstance(value, int | float) and not isinstance(value, bool):
        number = float(value) if isinstance(value, float) or value.bit_length() < 1024 else math.inf
    if math.isfinite(number) and number >= 0:
        return number
    cause = ""
    if math.isinf(number):
        cause = ": it is too large"
    elif number < 0 or re.match(r"\$?[-\u2212]", _text(value)):
        cause = ": it is negative"
    elif re.search(r"\d,\d", _text(value)) and not re.search(r"(?<![\d.])(?!0)\d{1,3}(,\d{3})+(?![\d,])", _text(value)):
        cause = ": a comma could mark decimals or thousands, so write 1.5 or 1500"
    raise _refusal(value, f"is not an amount such as {example}{cause}")


def dollars(value: object) -> float:
    text = re.sub(r"^(?:usd ?\$?|us ?\$|\$)|(?:usd|(?:us ?)?(?:\$|dollars?))$", "", _text(value)).strip()
    signs = [sign for sign in text if sign != "$" and unicodedata.category(sign) == "Sc"]
    if signs or re.search(r"(?<![a-z])(eur|euros?|gbp|jpy|cny|inr|chf|cad|aud)(?![a-z])|^[a-z]{1,2}\$", text):
        raise _refusal(value, "is not an amount in US dollars, which prices and budgets are in")
    return _amount(value, _scaled(text, {"": 1, "k": 1e3}), '20 or "$2.50"')


def count(value: object) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", _text(value)):
        raise _refusal(value, "is not a whole number: a point could mark decimals or thousands, so leave it out")
    number = round(_amount(value, _scaled(_text(value), _MULTIPLES), '200, "500k" or "2M"'), 6)
    if not number.is_integer():
        raise _refusal(value, "is not a whole number")
    return int(number)


def seconds(value: object) -> float:
    text = _text(value)
    if re.fullmatch(r"\d+:\d\d", text):
        raise _refusal(value, 'is not an amount of time: it could be "1h30m" or "1m30s", so write the units')
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        text = "{}h{}m{}s".format(*clock.groups())
    parts = re.split(r"(?<=[a-z])(?<!\de)(?:,? and |,? *)(?=[\d.])", text)
    written = sum(_scaled(part, _SECONDS if len(parts) > 1 else {"": 1, **_SECONDS}) for part in parts)
    return _amount(value, written, '"45s", "30m" or "1h30m"')


def size(value: object) -> int:
    return int(_amount(value, _scaled(_text(value), _BYTES), '"512MB" or "2GB"'))


def show_seconds(total: float) -> str:
    minutes, rest = divmod(round(total), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def show_score(score: float | None, *, signed: bool = False) -> str:
    """Three decimals, or as many as a small one needs for two digits."""
    if score is None:
        return ""
    places = 1 - math.floor(math.log10(abs(score))) if 1e-10 < abs(score) < 0.01 else 3
    return f"{score:{'+' * signed}z.{places}f}"


def show_change(change: float | None) -> str:
    return show_score(change, signed=True)


def show_dollars(usd: float | None) -> str:
    if usd is None:
        return "unpriced"
    return f"${usd:,.2f}" if usd == 0 or usd >= 0.1 else f"${usd:.{1 - math.floor(math.log10(usd))}f}"
