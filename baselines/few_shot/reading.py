"""Reads a label or an answer from a model's reply. A reply that gives none is never turned into a guess."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

# All before a closing tag is thinking, because a chat template may have written the opening tag.
_THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)
_NEXT_EXAMPLE = re.compile(r"\nText:.*", re.DOTALL)  # A small model goes on to invent further examples.
_FENCE = re.compile(r"^ *```[\w-]* *$", re.MULTILINE)
_CUE = re.compile(
    r"\b(?:answer|label|category|class|classification|intent)[*_\"']*(?: is\b:?| ?:)(?:\*\*(?=\s))?\s*(?=(.+))",
    re.IGNORECASE,
)
_ANSWER_CUE = re.compile(r"\banswer\**(?: is\b:?|:)(?:\*\*(?=\s))?\s*(?=(.+))", re.IGNORECASE)
_WRAPPED = re.compile(r"(\*+|`+|[\"'“])(?P<inside>[^*`\"“”]+)(?:\1|”)\.?")
_EMPHASISED = re.compile(r"\*\*(.+?)\*\*|`(.+?)`|[\"“](.+?)[\"”]")
_DECORATION = "*`\"'“”\u2018\u2019.,!?:;()[]{}<>。 "
_BULLET = re.compile(r"^(?:[-#>]+|\d+[.)]) ")
_END_OF_CLAUSE = re.compile(r"[.,;:]\s|\s[-(\u2013\u2014]|\sbecause\b")
# A label does not count after a negation or a doubt in the same clause, or after the prefix "non".
_DENIAL = re.compile(
    r"(?:\b(?:not|cannot|never|neither|nor|than|instead of|whether|unsure)\b|n['\u2019]t\b)"
    r"(?:(?!\b(?:but|so)\b|\s[-\u2013\u2014])[^.,;:!?\n])*$|\bnon ?$"
)
_PLEASANTRY = re.compile(r"(?:sure|certainly|of course|okay|absolutely)[!.,]", re.IGNORECASE)
_LETTER = r"[^\W\u3040-\u9fff]"  # Chinese and Japanese have no spaces around words.
_EVERYDAY_WORDS = ("a", "i", "no", "none", "other")  # As labels, these count only at the end of a clause.


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip()


def read_label(reply: Any, labels: Sequence[str]) -> str:
    """Return the label that a reply gives. If it gives none or several, return its text, which scores as wrong."""
    text = _finished_text(reply)
    if text in labels:
        return text
    lines = text.splitlines()
    stated = _CUE.findall(text)[::-1]  # The last comes first, because a model may correct itself.
    for value in stated:
        if found := _spelt_as([value], labels) or _spelt_as(_END_OF_CLAUSE.split(value)[:1], labels):
            return found.pop() if len(found) == 1 else text

    readings = [_spelt_as(lines, labels)]
    if reply.stop_reason != "length":  # The sentences of an unfinished reply may only be weighing labels up.
        readings += [_mentioned(value, labels) for value in stated]
        readings.append(_spelt_as(re.split(r"[.!]\s", text)[:1], labels))
        mentioned = _mentioned(text, labels)
        emphasised = ["".join(groups) for groups in _EMPHASISED.findall(text)]
        readings += [_spelt_as(emphasised, labels) & mentioned, mentioned]
    found = next(filter(None, readings), set())
    return found.pop() if len(found) == 1 else text


def read_answer(reply: Any, *, reasons_first: bool = False) -> str:
    """Return what a reply calls its answer, or else its first line. With `reasons_first`, that is its last line."""
    text = _finished_text(reply)
    if stated := _ANSWER_CUE.findall(text):
        answer = stated[-1].strip()
    elif not text or (reasons_first and reply.stop_reason == "length"):
        return ""
    elif text[0] in "[{" and text[-1] in "]}":  # JSON may take several lines.
        return text
    else:
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        # Other lines only introduce the answer.
        lines = [line for line in lines if not line.endswith(":") and not _PLEASANTRY.fullmatch(line)] or lines
        answer = lines[-1 if reasons_first else 0]
    wrapped = _WRAPPED.fullmatch(answer)
    return wrapped["inside"] if wrapped else answer.strip("* ") or answer


def _finished_text(reply: Any) -> str:
    """Return a reply's text without thinking, code fences, or a line that was cut off."""
    text = _THINKING.sub("", reply.text)
    if reply.stop_reason == "length":
        text = text.rpartition("\n")[0]
    return _FENCE.sub("", _NEXT_EXAMPLE.sub("", text.strip())).strip()


def _plain(text: str) -> str:
    """Return the text in lower case, with a space for each underscore and for each hyphen inside a word."""
    return re.sub(r"(?:\\?_|[^\S\n]|(?<=\w)-(?=\w))+", " ", text.casefold()).strip()


def _spelt_as(texts: Iterable[str], labels: Sequence[str]) -> set[str]:
    """Return the labels that one of the texts is as a whole, apart from case and decoration."""
    found = set()
    for text in texts:
        bare = _BULLET.sub("", text.strip()).strip(_DECORATION)
        exact = {text.strip(), bare}.intersection(labels)
        plain = _plain(bare)
        found |= exact or {label for label in labels if plain and _plain(label).strip(_DECORATION) == plain}
    return found


def _mentioned(text: str, labels: Sequence[str]) -> set[str]:
    """Return the labels that a text names and does not deny. A label inside a longer one does not count."""
    rest = _plain(text)
    found = set()
    for label in sorted(labels, key=len, reverse=True):
        name = _plain(label).strip(_DECORATION)
        if not name or name not in rest:
            continue
        ending = r"(?! ?[\w'\u2019])" if name in _EVERYDAY_WORDS else rf"(?!{_LETTER}|[+#]|\.\d)"
        pattern = re.compile(rf"(?<!{_LETTER})(?<!\d\.){re.escape(name)}{ending}")
        if any(not _DENIAL.search(rest[: match.start()]) for match in pattern.finditer(rest)):
            found.add(label)
        rest = pattern.sub("\0", rest)
    return found
