"""Amounts as people write them: $20, 500k, 1h30m, 2GB."""

import math
import re

_NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d[\d_]*)(?:\.\d+)?|\.\d+"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "b", "ib")
}


def _scaled(value: object, units: dict[str, float] | dict[str, int], example: str) -> float:
    number = math.nan
    if isinstance(value, int | float) and not isinstance(value, bool):
        number = float(value)
    elif isinstance(value, str):
        match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", value.strip().lower())
        if match and match[2] in units:
            number = float(re.sub("[,_]", "", match[1])) * units[match[2]]
    if not math.isfinite(number) or number < 0:
        raise ValueError(f"{value!r} is not an amount such as {example}")
    return number


def dollars(value: object) -> float:
    bare = value.strip().removeprefix("$") if isinstance(value, str) else value
    return _scaled(bare, {"": 1, "usd": 1}, '20 or "$2.50"')


def count(value: object) -> int:
    number = round(_scaled(value, {"": 1, "k": 1e3, "m": 1e6}, '200, "500k" or "2M"'), 6)
    if not number.is_integer():
        raise ValueError(f"{value!r} is not a whole number")
    return int(number)


def seconds(value: object) -> float:
    example = '"45s", "30m" or "1h30m"'
    if isinstance(value, str) and re.fullmatch(r"(?:[\d.]+ ?[a-zA-Z]+ ?){2,}", value.strip()):
        return sum(_scaled(part, _SECONDS, example) for part in re.findall(r"[\d.]+ ?[a-zA-Z]+", value))
    return _scaled(value, {"": 1, **_SECONDS}, example)


def size(value: object) -> int:
    return int(_scaled(value, _BYTES, '"512MB" or "2GB"'))


def show_seconds(total: float) -> str:
    minutes, rest = divmod(round(total), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def show_dollars(usd: float | None) -> str:
    if usd is None:
        return "unpriced"
    return f"${usd:,.2f}" if usd == 0 or usd >= 0.1 else f"${usd:.{1 - math.floor(math.log10(usd))}f}"
