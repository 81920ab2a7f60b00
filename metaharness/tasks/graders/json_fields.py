"""The `json` grader, which compares the fields of a JSON object."""

import json
from typing import ClassVar

from metaharness.core.records import Json, Unreadable, storable
from metaharness.tasks.graders.base import RuleGrader, answer_text
from metaharness.tasks.graders.parsing import comparable

_MAX_PARSE_TRIES = 100  # An object is looked for at this many opening braces of a text.


class JsonGrader(RuleGrader):
    """The score is the share of the target's fields that the answer has right."""

    name: ClassVar[str] = "json"
    version: ClassVar[int] = 1

    @property
    def description(self) -> str:
        return (
            "The answer is a JSON object, or a text that holds one. The score is the share of the target's fields that "
            "it has right. Case and spacing in a value do not count, numbers compare by value, and other fields are "
            "ignored."
        )

    def target_problem(self, target: Json) -> str | None:
        return None if _as_object(target) else "is not a JSON object with fields"

    async def score(self, answer: Json, target: Json) -> float:
        answer_text(answer)  # This enforces the size limit.
        actual = _as_object(answer)
        expected = _as_object(target)
        right = sum(_matches(actual, {key: value}) for key, value in expected.items())
        return right / len(expected)

    async def unreadable(self, answer: Json) -> Unreadable | None:
        return None if _as_object(answer) else "no_json"


def _as_object(value: Json) -> dict[str, Json]:
    """Return the object that a value is, or that its text holds. If there is none, return an empty one."""
    try:
        if isinstance(value, str):
            value = _last_object_in(value)
        value = storable(value)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _last_object_in(text: str) -> Json:
    """Return the last JSON object with fields that a text holds, or None."""
    last = None
    position = 0
    for _ in range(_MAX_PARSE_TRIES):
        start = text.find("{", position)
        if start < 0:
            break
        try:
            found, position = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            position = max(error.pos, start + 1)
            continue
        if found:
            last = found
    return last


def _matches(actual: Json, expected: Json) -> bool:
    """Say whether a value is the expected one. An object may have further fields, at any depth."""
    if isinstance(expected, dict):
        if not isinstance(actual, dict):
            return False
        return all(key in actual and _matches(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return False
        return all(map(_matches, actual, expected))
    return comparable(actual) == comparable(expected)
