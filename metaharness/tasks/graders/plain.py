"""Graders whose time is in proportion to the answer's length, and which therefore run in this process."""

import json
import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal

from metaharness.core.errors import HarnessError
from metaharness.core.records import Json, as_text, storable
from metaharness.tasks.base import normalise
from metaharness.tasks.graders.base import Grader, text_of
from metaharness.tasks.quotations import words_of

_DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:e[-+]?\d{1,3}(?!\d))?"
_MINUS = r"(?<![\w)])-"  # after a word or a number it is a hyphen
_SIGNED = rf"({_MINUS})?[$\u00a3\u20ac]?"
_POWER = r"\^\{?-?\d+\}?"
_NUMBER = re.compile(rf"{_SIGNED}({_DECIMAL})(?:/([1-9]\d*))?({_POWER})?")
_NUMERAL = re.compile(rf"(?<!\w){_SIGNED}({_DECIMAL})(?!\w)")
_SUPERSCRIPT = re.compile(r"\u207b?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_BRACES = 100  # at which an object is looked for
_ARTICLES = ("a", "an", "the")


def answer_key(value: Json) -> str | Decimal:
    text = normalise(as_text(value)).replace("\u2212", "-")
    text = text.strip("\"'`\u201c\u201d\u2018\u2019 ").removesuffix(".").strip("\"'` ") or text
    if re.fullmatch(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)?(?:\.\d+)?(?:e[-+]?\d{1,3})?", text) and re.match(
        r"[-+.]*\d", text
    ):
        return Decimal(text.replace(",", ""))
    return str(re.sub(r"^(?:the|an?) (?=\w)", "", text))


def _plain(text: str) -> str:
    """With one kind of minus, and LaTeX's comma in a number as any other."""
    return str(normalise(text)).replace("\u2212", "-").replace("\u2013", "-").replace("{,}", ",")


class Exact(Grader):
    settings_identity = "qa 1"
    description = (
        "The answer scores 1 if it equals the target, and 0 otherwise. Case, spacing, "
        "surrounding quotes, a leading article and a final full stop do not count, and numbers compare by value. "
        "Return the bare answer, not a sentence that contains it."
    )

    async def score(self, answer: Json, target: Json) -> float:
        return answer_key(answer) == answer_key(target)


class Contains(Grader):
    description = "The answer scores 1 if the target is in it as whole words, case and spacing aside, and 0 otherwise."

    async def score(self, answer: Json, target: Json) -> float:
        wanted, text = _plain(as_text(target)), _plain(text_of(answer))
        # Scripts with no spaces between words have no edges to respect; 5 is not in 2.5, 5,000 or -5.
        before = (
            r"(?<![a-z\u00c0-\u052f\d])" * _is_spaced(wanted[0]) + rf"(?<!\d[.,])(?<!{_MINUS})" * wanted[0].isdigit()
        )
        after = r"(?![a-z\u00c0-\u052f\d])" * _is_spaced(wanted[-1]) + r"(?![.,]\d)" * wanted[-1].isdigit()
        return bool(re.search(before + re.escape(wanted) + after, text))

    def objection(self, target: Json) -> str:
        return "" if normalise(as_text(target)) else "is blank"


def _is_spaced(character: str) -> bool:
    return character.isalnum() and character < "\u0530"


def _numbers(text: str) -> list[Decimal | None]:
    """The last two. A power is None, as it is not worked out, and the exponent of a unit is no number."""
    text = re.sub(rf"(?<=[^\W\d]|\}}){_POWER}", "", _plain(_SUPERSCRIPT.sub(r"^\g<0>", text)))
    numbers: list[Decimal | None] = []
    for sign, digits, under, power in _NUMBER.findall(text)[-2:]:
        number = Decimal(sign + digits.replace(",", ""))
        numbers.append(None if power else number / Decimal(under) if under else number)
    return numbers


class Numeric(Grader):
    @property
    def description(self) -> str:
        how = f"is within {self.config.tolerance} of" if self.config.tolerance else "equals"
        return f"The answer scores 1 if the last number in it {how} the target, and 0 otherwise."

    def objection(self, target: Json) -> str:
        found = _numbers(as_text(target))
        return "" if len(found) == 1 and None not in found else "is not one number"

    async def score(self, answer: Json, target: Json) -> float:
        (wanted,), given = _numbers(as_text(target)), self.config.tolerance
        assert wanted is not None
        reach = abs(wanted) * Decimal(given[:-1]) / 100 if isinstance(given, str) else Decimal(str(given))
        return any(found is not None and abs(found - wanted) <= reach for found in _numbers(text_of(answer))[-1:])


def _tokens(text: str) -> Counter[str]:
    """A number is one word, with its sign, and so are initials. While the rest is split, 0 stands for each number."""
    text = re.sub(r"\b[a-z](?:\.[a-z])+\b", lambda initials: initials[0].replace(".", ""), _plain(text))
    numbers = [sign + digits.replace(",", "") for sign, digits in _NUMERAL.findall(text)]
    others = Counter(words_of(_NUMERAL.sub("0", text))) - Counter({"0": len(numbers)})
    words = [*numbers, *others.elements()]
    return Counter([word for word in words if word not in _ARTICLES] or words)


class F1(Grader):
    description = (
        "The score is the F1 of the words that the answer shares with the target, from 0 to 1. "
        "Case, punctuation and articles do not count, and every further word lowers it."
    )

    def objection(self, target: Json) -> str:
        return "" if _tokens(as_text(target)) else "has no words"

    async def score(self, answer: Json, target: Json) -> float:
        given, wanted = _tokens(text_of(answer)), _tokens(as_text(target))
        return 2 * (given & wanted).total() / (given.total() + wanted.total())


def _last_object(text: str) -> Json:
    found, end = None, 0
    for _ in range(_BRACES):
        if (start := text.find("{", end)) < 0:
            break
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
            found = value or found
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
    return found


def _object(value: Json) -> dict[str, Json]:
    """The object that it is, or the last with fields that its text holds."""
    with suppress(ValueError, RecursionError):
        value = storable(_last_object(value) if isinstance(value, str) else value)
        return value if isinstance(value, dict) else {}
    return {}


def _agree(given: Json, wanted: Json) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(key in given and _agree(given[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_agree, given, wanted))
    return answer_key(given) == answer_key(wanted)


class Fields(Grader):
    description = (
        "The answer is a JSON object, or a text that holds one. The score is the share of the target's fields that it "
        "has right. Case and spacing in a value do not count, numbers compare by value, and other fields are ignored."
    )

    def objection(self, target: Json) -> str:
        return "" if _object(target) else "is not a JSON object with fields"

    async def score(self, answer: Json, target: Json) -> float:
        text_of(answer)
        given, wanted = _object(answer), _object(target)
        return sum(_agree(given, {key: value}) for key, value in wanted.items()) / len(wanted)


class Judged(Grader):
    """Its score needs a model and a budget, and so comes from `evaluation.judge`."""

    @property
    def description(self) -> str:
        rubric = f" It goes by this rubric: {self.config.rubric}" * bool(self.config.rubric)
        return (
            f"Another model compares the answer with the target, and scores it 1 if it is correct, or else 0.{rubric}"
        )

    async def score(self, answer: Json, target: Json) -> float:
        raise HarnessError("the grader is a model, and none is called here")
