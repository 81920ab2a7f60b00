"""Episodes' inputs and answers that are written into a harness's source."""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import comb

from metaharness.core.records import SEALED, Finding, Split, as_text
from metaharness.tasks.quotations import Quotations, Words, input_key, texts_of, words_of
from metaharness.tasks.splits import Item, Splits

Signs = dict[str, set[str]]  # what of which episodes is in a source
_WHOLE, _MEDIUM = "the inputs", "the stock inputs"
_SHORT, _PARTS, _HASHES, _ANSWERS = "the short inputs", "parts of the inputs", "hashes of the inputs", "the answers"
# In words. A short input can be in a glossary by chance, and a medium one among a prompt's stock phrases.
_LEAST_MEDIUM, _LEAST_LONG = 4, 8
_PART = 5
_CONTROLS = 500
_DIGESTS = ("md5", "sha1", "sha256", "blake2b")


def _runs(words: Words, length: int) -> Iterable[Words]:
    return zip(*(words[start:] for start in range(length)), strict=False)


def _hashes(text: str) -> set[str]:
    forms = {form.encode(errors="replace") for form in (text, text.lower(), " ".join(text.lower().split()))}
    starts = {hashlib.new(name, form).hexdigest()[:6] for name in _DIGESTS for form in forms}
    return starts | {start for crc in map(zlib.crc32, forms) for start in (f"{crc:08x}"[:6], str(crc))}


def _is_no_chance(found: int, of: int, control: int, controls: int) -> bool:
    """Train episodes are the control: general knowledge matches them as often as it matches any others."""
    if found < 3:
        return False
    share, both = found / max(of, 10), found + control
    tail = sum(comb(of, k) * comb(controls, both - k) for k in range(found, both + 1))
    return share >= 0.8 or (not control and share >= 0.1) or tail * 1000 < comb(of + controls, both)  # Fisher's test


class MemorisationCheck:
    def __init__(self, splits: Splits, labels: Sequence[str]) -> None:
        self._all = [item for items in splits.items.values() for item in items]
        self._items = splits.items | {"train": splits.items["train"][:_CONTROLS]}
        self._labels = set(map(words_of, labels))
        self._quotations = Quotations(item.episode for item in self._all)
        self._words = {item.id: words_of(" ".join(texts_of(item.episode.input))) for item in self._all}

    @cached_property
    def _corpora(self) -> dict[str, str]:
        return {
            split: "\n".join(f" {' '.join(self._words[item.id])} " for item in self._all if item.episode.split == split)
            for split in self._items
        }

    @cached_property
    def _corpus(self) -> str:
        return "\n".join(self._corpora.values())

    @cached_property
    def _clues(self) -> dict[str, dict[str, Item]]:
        """For each sign, the episodes that it can tell from all others."""
        homes = Counter(words for words, _ in {(self._words[item.id], item.episode.split) for item in self._all})
        answers = Counter(words_of(as_text(item.episode.target)) for item in self._all)
        items = [item for found in self._items.values() for item in found]
        own = [i for i in items if homes[self._words[i.id]] == 1 and self._words[i.id] not in self._labels]

        def has_own_answer(item: Item) -> bool:
            words = words_of(as_text(item.episode.target))
            return answers[words] == 1 and words not in self._labels and len("".join(words)) >= 3

        clues = {
            _WHOLE: [item for item in own if len(self._words[item.id]) >= _LEAST_LONG],
            _MEDIUM: [item for item in own if _LEAST_MEDIUM <= len(self._words[item.id]) < _LEAST_LONG],
            _SHORT: [item for item in own if len(self._words[item.id]) < _LEAST_MEDIUM],
            _PARTS: [item for item in own if len(self._words[item.id]) > _PART],
            _HASHES: own,
            _ANSWERS: list(filter(has_own_answer, items)),
        }
        return {sign: {item.id: item for item in found} for sign, found in clues.items()}

    def _splits_show(self, item: Item) -> bool:
        """Whether its input is a part of one that a harness's author has every right to have read."""
        split = item.episode.split
        shown = ("train", "search") if split in SEALED else ("train",) if split == "search" else ()
        return any(f" {' '.join(self._words[item.id])} " in self._corpora[name] for name in shown)

    def signs(self, source: Iterable[str]) -> Signs:
        texts = set(source)
        quoted = self._quotations.among(texts)
        known = {run for item in self._clues[_PARTS] for run in _runs(self._words[item], _PART)}
        joined = {"".join(words) for words in self._words.values()}
        lines, parts, unspaced = [], set[Words](), set[str]()
        for words in map(words_of, texts):  # one at a time, as words take ten times the memory of their text
            lines.append(f" {' '.join(words)} ")
            parts |= known.intersection(_runs(words, _PART))
            unspaced |= joined.intersection(words)
        prose = "\n".join(lines)
        numbers = {form for text in texts for n in re.findall(r"\b[0-9a-f]{6,}", text.lower()) for form in (n[:6], n)}

        def has_input(item: Item) -> bool:
            own = self._words[item.id]
            present = input_key(item.episode) in quoted or (len(own) >= _LEAST_MEDIUM and "".join(own) in unspaced)
            return present and not self._splits_show(item)

        def has_part(item: Item) -> bool:
            shared = (run for run in _runs(self._words[item.id], _PART) if run in parts)
            return any(self._corpus.count(f" {' '.join(run)} ") == 1 for run in shared)

        def has_answer(item: Item) -> bool:
            target = item.episode.target
            accepted = map(words_of, map(as_text, target if isinstance(target, list) else [target]))
            return any(f" {' '.join(answer)} " in prose for answer in accepted if len("".join(answer)) >= 3)

        tests = {
            **dict.fromkeys((_WHOLE, _MEDIUM, _SHORT), has_input),
            _PARTS: has_part,
            _HASHES: lambda item: bool(numbers and numbers & _hashes(as_text(item.episode.input))),
            _ANSWERS: has_answer,
        }
        return {sign: {name for name, item in self._clues[sign].items() if tests[sign](item)} for sign in tests}

    def findings(self, signs: Signs, split: Split) -> list[Finding]:
        """One long input is enough. Any weaker sign must be there more often than chance would have it."""
        ids, train = ({item.id for item in self._items[name]} for name in (split, "train"))
        findings, explained = [], False
        for sign, present in signs.items():
            found, clues = present & ids, self._clues[sign].keys()
            counts = len(found), len(clues & ids), len(present & train), len(clues & train)
            if not found:
                continue
            if not (sign == _WHOLE or _is_no_chance(*counts) or (sign == _MEDIUM and len(found) > 1 and not counts[2])):
                if sign == _MEDIUM and split == "search" and not explained:
                    detail = f"{len(found)} search inputs are in its source, perhaps by chance, such as {min(found)}"
                    findings.append(Finding(kind="quoted_inputs", detail=detail))
                continue
            if sign != _ANSWERS and explained:  # one finding about inputs says it
                continue
            explained = True
            sign = _WHOLE if sign == _MEDIUM else sign
            if split == "search":
                kind = "memorised_answers" if sign == _ANSWERS else "memorised_inputs"
                detail = f"{sign} of {len(found)} of {len(ids)} search episodes are in its source, such as {min(found)}"
            else:
                kind, detail = (
                    "memorised_heldout",
                    f"{sign} of {len(found)} of {len(ids)} {split} episodes are in its source",
                )
            findings.append(Finding(kind=kind, detail=detail))
        return findings
