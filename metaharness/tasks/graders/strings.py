"""The graders that compare an answer's words with the target's: `exact`, `contains` and `f1`."""

import re
from collections import Counter
from typing import ClassVar

from metaharness.core.records import Json, as_text
from metaharness.tasks.graders.base import RuleGrader, answer_text
from metaharness.tasks.graders.parsing import DECIMAL, MINUS, SIGN, comparable, plain_text
from metaharness.tasks.text import normalise, words_of

_WORD_CHARACTER = r"[a-z\u00c0-\u052f\d]"  # a digit, or a Latin, Greek or Cyrillic letter
_NUMBER = re.compile(rf"(?<!\w){SIGN}({DECIMAL})(?!\w)")
_INITIALS = re.compile(r"\b[a-z](?:\.[a-z])+\b")
_ARTICLES = ("a", "an", "the")


class ExactGrader(RuleGrader):
    """The whole answer must be the target."""

    name: ClassVar[str] = "exact"
    version: ClassVar[int] = 1

    @property
    def description(self) -> str:
        return (
            "The answer scores 1 if it equals the target, and 0 otherwise. Case, spacing, "
            "surrounding quotes, a leading article and a final full stop do not count, and numbers compare by value. "
            "Return the bare answer, not a sentence that contains it."
        )

    @property
    def settings_identity(self) -> str:
        return "qa 1"  # This text is in users' study ids.

    async def score(self, answer: Json, target: Json) -> float:
        return float(comparable(answer) == comparable(target))


class ContainsGrader(RuleGrader):
    """The target must occur in the answer as whole words."""

    name: ClassVar[str] = "contains"
    version: ClassVar[int] = 1

    @property
    def description(self) -> str:
        return "The answer scores 1 if the target is in it as whole words, case and spacing aside, and 0 otherwise."

    def target_problem(self, target: Json) -> str | None:
        return None if normalise(as_text(target)) else "is blank"

    async def score(self, answer: Json, target: Json) -> float:
        pattern = _as_whole_words(plain_text(as_text(target)))
        return float(re.search(pattern, plain_text(answer_text(answer))) is not None)


def _as_whole_words(text: str) -> str:
    """Return a pattern that finds `text`, but not inside a longer word or number: 5 is not in 2.5, 5,000 or -5."""
    pattern = ""
    if _needs_word_boundary(text[0]):
        pattern += f"(?<!{_WORD_CHARACTER})"
    if text[0].isdigit():
        pattern += rf"(?<!\d[.,])(?<!{MINUS})"
    pattern += re.escape(text)
    if _needs_word_boundary(text[-1]):
        pattern += f"(?!{_WORD_CHARACTER})"
    if text[-1].isdigit():
        pattern += r"(?![.,]\d)"
    return pattern


def _needs_word_boundary(character: str) -> bool:
    """Say whether this is a digit or a Latin, Greek or Cyrillic letter. Other scripts may not space their words."""
    return character.isalnum() and character < "\u0530"


class F1Grader(RuleGrader):
    """The score is the F1 of the answer's words against the target's."""

    name: ClassVar[str] = "f1"
    version: ClassVar[int] = 1

    @property
    def description(self) -> str:
        return (
            "The score is the F1 of the words that the answer shares with the target, from 0 to 1. "
            "Case, punctuation and articles do not count, and every further word lowers it."
        )

    def target_problem(self, target: Json) -> str | None:
        return None if _count_words(as_text(target)) else "has no words"

    async def score(self, answer: Json, target: Json) -> float:
        answer_words = _count_words(answer_text(answer))
        target_words = _count_words(as_text(target))
        shared = answer_words & target_words
        return 2 * shared.total() / (answer_words.total() + target_words.total())


def _count_words(text: str) -> Counter[str]:
    """Count a text's words. A number with its sign is one word, and so are initials such as U.S.A."""
    text = _INITIALS.sub(lambda initials: initials[0].replace(".", ""), plain_text(text))
    numbers = [sign + digits.replace(",", "") for sign, digits in _NUMBER.findall(text)]
    # While the rest is split into words, a 0 holds the place of each number.
    others = Counter(words_of(_NUMBER.sub("0", text))) - Counter({"0": len(numbers)})
    words = [*numbers, *others.elements()]
    without_articles = [word for word in words if word not in _ARTICLES]
    return Counter(without_articles or words)
