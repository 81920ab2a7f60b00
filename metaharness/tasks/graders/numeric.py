"""The `numeric` grader, which compares the last number in an answer with the target."""

import re
from decimal import Decimal
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from metaharness.core.records import Json, Unreadable, as_text
from metaharness.tasks.graders.base import RuleGrader, answer_text
from metaharness.tasks.graders.parsing import DECIMAL, SIGN, plain_text

_POWER = r"\^\{?-?\d+\}?"
_NUMBER = re.compile(rf"{SIGN}({DECIMAL})(?:/([1-9]\d*))?({_POWER})?")
_POWER_OF_UNIT = re.compile(rf"(?<=[^\W\d]|\}}){_POWER}")  # as in m^2
_SUPERSCRIPT = re.compile(r"\u207b?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")


def _parse_tolerance(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d{1,20})?%", value):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise ValueError('should be a distance such as 0.01, or a share of the target such as "1%"')
    return float(value)


class NumericGrader(RuleGrader):
    """The last number in the answer must be within `tolerance` of the target."""

    name: ClassVar[str] = "numeric"
    version: ClassVar[int] = 1

    tolerance: Annotated[float | str, BeforeValidator(_parse_tolerance)] = 0.0

    @property
    def description(self) -> str:
        relation = f"is within {self.tolerance} of" if self.tolerance else "equals"
        return f"The answer scores 1 if the last number in it {relation} the target, and 0 otherwise."

    def target_problem(self, target: Json) -> str | None:
        numbers = _last_two_numbers(as_text(target))
        if len(numbers) != 1 or numbers[0] is None:
            return "is not one number"
        return None

    async def score(self, answer: Json, target: Json) -> float:
        (expected,) = _last_two_numbers(as_text(target))
        assert expected is not None
        numbers = _last_two_numbers(answer_text(answer))
        if not numbers or numbers[-1] is None:
            return 0.0
        return float(abs(numbers[-1] - expected) <= self._allowed_distance(expected))

    async def unreadable(self, answer: Json) -> Unreadable | None:
        return None if _last_two_numbers(answer_text(answer)) else "no_number"

    def _allowed_distance(self, expected: Decimal) -> Decimal:
        if isinstance(self.tolerance, str):
            return abs(expected) * Decimal(self.tolerance.removesuffix("%")) / 100
        return Decimal(str(self.tolerance))


def _last_two_numbers(text: str) -> list[Decimal | None]:
    """Return the last two numbers in a text, which is enough to tell whether it has exactly one.

    A power such as 2^5 is not worked out, and is returned as None. The exponent of a unit does not count as a number.
    """
    text = plain_text(_SUPERSCRIPT.sub(r"^\g<0>", text))
    text = _POWER_OF_UNIT.sub("", text)
    numbers: list[Decimal | None] = []
    for sign, digits, denominator, power in _NUMBER.findall(text)[-2:]:
        number = Decimal(sign + digits.replace(",", ""))
        if power:
            numbers.append(None)
        elif denominator:
            numbers.append(number / Decimal(denominator))
        else:
            numbers.append(number)
    return numbers
