"""How the graders read short answers and numbers. A change here can move the scores of several graders."""

import re
from decimal import Decimal

from metaharness.core.records import Json, as_text
from metaharness.tasks.text import normalise

# Pieces of regular expressions, for text that has been through `plain_text`.
MINUS = r"(?<![\w)])-"  # After a word or a number, "-" is a hyphen.
SIGN = rf"({MINUS})?[$\u00a3\u20ac]?"  # The group is the minus sign. A currency sign may follow it.
DECIMAL = (
    r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"  # 1,250 or 1250, perhaps with a fractional part
    r"|(?<![\w.])\.\d+)"  # .5
    r"(?:e[-+]?\d{1,3}(?!\d))?"  # an exponent
)

_BARE_NUMBER = re.compile(
    r"(?=[-+.]*\d)"  # There is a digit before any exponent.
    r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)?"  # A text with leading zeros, such as 007, is no number.
    r"(?:\.\d+)?(?:e[-+]?\d{1,3})?"
)
_LEADING_ARTICLE = re.compile(r"^(?:the|an?) (?=\w)")


def comparable(value: Json) -> str | Decimal:
    """Return a form that is equal for short answers that mean the same.

    Case, spacing, surrounding quotes, a final full stop and a leading article are dropped. A number becomes its value.
    """
    text = normalise(as_text(value)).replace("\u2212", "-")
    unquoted = text.strip("\"'`\u201c\u201d\u2018\u2019 ").removesuffix(".").strip("\"'` ")
    if unquoted:
        text = unquoted
    if _BARE_NUMBER.fullmatch(text):
        return Decimal(text.replace(",", ""))
    return _LEADING_ARTICLE.sub("", text)


def plain_text(text: str) -> str:
    """Normalise a text, and write its minus signs and LaTeX's `{,}` as plain ASCII."""
    return str(normalise(text)).replace("\u2212", "-").replace("\u2013", "-").replace("{,}", ",")
