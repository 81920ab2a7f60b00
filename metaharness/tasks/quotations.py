"""Which episodes' inputs a trace quotes, whatever their case, spacing, punctuation and escaping."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from metaharness.core.records import Episode, Json, Trace, digest
from metaharness.tasks.base import Case, normalise

Words = tuple[str, ...]
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces between words
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+|(?<=\d)[-+*/=<>^](?=\d)|(?<= )[-+*/=<>^](?= \d)")
_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrt"\\]')
_LONG_REFERENCE = re.compile(r"&#(?=\d{100})")  # html.unescape() fails on thousands of digits
_FENCES = [re.compile(r'[\n"`\u201c\u201d]|:|</?\w+>'), re.compile(r"""[\n"`\t,;|:/]|\B'|'\B""")]
# What a terminal, `cat -n`, `grep -n` or a file viewer puts into a text.
_NOISE = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]|^(?:[\w./-]+\.\w+[:-](?:\d+[:-])?|[ \t]*\d+(?:\t|\u2192|[:|-]))", re.MULTILINE
)
_STRUCTURE = ("kind", "role", "seq", "after_messages", "id", "tool_call_id")
_SHORT = 3  # words; fewer occur in any text by chance, so they count only where they stand alone
_START = 6


def words_of(text: str) -> Words:
    return tuple(_WORD.findall(re.sub(r"(?<=\w)['\u2019](?=\w)", "", normalise(text))))


def texts_of(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_of(item)
    elif value is not None:
        yield str(value)


def _unescaped(match: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{match[0]}"'))
    return match[0]


def _said(value: Json, own: bool = True) -> Iterator[str]:
    """A trace's texts, without its own structure. Below these fields, keys are somebody's data too."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from () if own else [key]
            if not (own and key in _STRUCTURE):
                yield from _said(
                    item, own and key not in ("input", "arguments", "result", "answer", "target", "fields")
                )
    elif isinstance(value, list):
        yield from (text for item in value for text in _said(item, own))
    elif value is not None:
        yield str(value)


def _forms(text: str) -> set[str]:
    forms = {text}
    for _ in range(3):
        text = _LONG_REFERENCE.sub(" ", _ESCAPE.sub(_unescaped, text))
        forms.add(text := html.unescape(text))
    return forms | {_NOISE.sub("", form) for form in forms}


def input_key(episode: Episode) -> str:
    return digest(normalise(episode.input), episode.name if isinstance(episode, Case) else "")


def input_words(episode: Episode) -> Words:
    return words_of(" ".join(texts_of(episode.input)))


def is_telling(episode: Episode) -> bool:
    """Whether its input is long enough that no text has it by chance."""
    return len(input_words(episode)) >= _SHORT


class Quotations:
    """An input that is an object or a list is quoted where all of its values are."""

    def __init__(self, episodes: Iterable[Episode]) -> None:
        distinct = {input_key(episode): episode for episode in episodes}
        owners: dict[frozenset[Words], list[str]] = defaultdict(list)
        for key, episode in distinct.items():
            owners[frozenset(filter(None, map(words_of, texts_of(episode.input))))].append(key)
        self._parts: dict[str, frozenset[Words]] = {}
        for parts, keys in owners.items():
            for key in keys:
                episode = distinct[key]
                # Folders that share one instruction can be told apart only by their names.
                named = len(keys) > 1 and isinstance(episode, Case) and episode.name
                self._parts[key] = parts | {words_of(PurePosixPath(named).name)} if named else parts
        self._by_longest: dict[Words, list[str]] = defaultdict(list)
        self._lengths: dict[Words, set[int]] = defaultdict(set)
        self._phrases = {part for parts in self._parts.values() for part in parts}
        for key, parts in self._parts.items():
            self._by_longest[max(parts, key=len, default=())].append(key)
        for phrase in self._phrases:
            if len(phrase) >= _SHORT:
                self._lengths[phrase[:_START]].add(len(phrase))
        self._first_words = {start[0] for start in self._lengths}

    def quoted(self, trace: Trace) -> set[str]:
        """The `input_key` of each."""
        return self.among(_said(trace))

    def among(self, texts: Iterable[str]) -> set[str]:
        found: set[Words] = set()
        for text in {form for said in set(texts) for form in _forms(said)}:
            found.update(self._within(words_of(text)))
            alone = {text, *(piece for fence in _FENCES for piece in fence.split(text) if len(piece) < 200)}
            found.update(words for words in map(words_of, alone) if len(words) < _SHORT and words in self._phrases)
        return {key for phrase in found for key in self._by_longest.get(phrase, ()) if self._parts[key] <= found}

    def _within(self, words: Words) -> Iterator[Words]:
        """An input that occurs only as a part of a longer one is not quoted itself."""
        covered = 0
        for at, word in enumerate(words):
            if word in self._first_words:
                starts = (words[at : at + size] for size in range(_SHORT, _START + 1))
                lengths = (
                    n for start in starts for n in self._lengths.get(start, ()) if words[at : at + n] in self._phrases
                )
                if (end := min(len(words), at + max(lengths, default=0))) > max(covered, at):
                    covered = end
                    yield words[at:end]
