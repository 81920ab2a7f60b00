"""Divides the difference between two versions of a text into edits, any set of which can be applied.

git's hunks are too coarse, because neighbouring edits fall into one hunk. So each hunk is divided into statements, and
a statement that holds a prompt is divided into sentences. A new list or dict is divided into its entries.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from itertools import zip_longest

import pygit2
from pygit2.enums import DiffOption

from metaharness.search.trimming.outline import Outline, Piece, Span

_MAX_EDITS_IN_HUNK = 200  # a longer hunk is data, and is kept or dropped whole
_MAX_PAIRS_COMPARED = 2500
_NOTHING = Span(0, 0)
_PUNCTUATION = " \t\r\n\"',f"  # what is left of a line that holds only a string, once its sentences are taken out
_DIFF_OPTIONS = DiffOption.FORCE_TEXT | DiffOption.PATIENCE | DiffOption.INDENT_HEURISTIC
_END_OF_LAST_ENTRY = re.compile(r"(?<=[^\s\[{])(?=\r?\n\s*[\]}])")
_COMMA_AFTER_LAST_ENTRY = re.compile(r",(?=\r?\n\s*[\]}])")


@dataclass(frozen=True)
class _Segment:
    """A stretch of the text. One that several `edits` share, such as the end of a line, is there while any needs it."""

    old: str
    new: str
    edits: tuple[int, ...] = ()
    needs_all: bool = False

    def is_applied(self, chosen: Collection[int]) -> bool:
        are_chosen = [edit in chosen for edit in self.edits]
        return all(are_chosen) if self.needs_all else any(are_chosen)


class TextEdits:
    """The edits from `old` to `new`. `new_number` gives each edit its number. A new file of code is one statement."""

    def __init__(self, old: str, new: str, new_number: Callable[[], int], *, is_prose: bool) -> None:
        self.numbers: list[int] = []
        self._new_number = new_number
        self._old = Outline(old, is_prose=is_prose)
        self._new = Outline(new, is_prose=is_prose)
        self._segments: list[_Segment] = []

        position = 0
        for removed, added in self._hunks():
            self._add_unchanged(old[position : removed.start])
            for before, after in self._pair_statements(removed, added):
                self._add_statement(before, after)
            position = removed.end
        self._add_unchanged(old[position:])

    def apply(self, chosen: Collection[int]) -> str:
        """Return the text with the chosen edits. A line that loses its last sentence is not left ending in a space."""
        texts = [""]
        has_loose_end = was_applied = False
        for segment in self._segments:
            is_applied = segment.is_applied(chosen)
            text = segment.new if is_applied else segment.old
            if not text:
                has_loose_end = has_loose_end or (was_applied and bool(segment.new))
                continue
            if has_loose_end and text[0] in "\r\n":
                texts[-1] = texts[-1].rstrip(" ")
            texts.append(text)
            has_loose_end = False
            was_applied = is_applied
        return "".join(texts)

    def _hunks(self) -> Iterator[tuple[Span, Span]]:
        old = self._old.text.encode()
        new = self._new.text.encode()
        patch = pygit2.Patch.create_from(old, new, context_lines=0, flag=_DIFF_OPTIONS)
        for hunk in patch.hunks:
            # Lines are counted from 1, but a side with no lines gives the line before.
            removed = self._old.lines(hunk.old_start - bool(hunk.old_lines), hunk.old_lines)
            added = self._new.lines(hunk.new_start - bool(hunk.new_lines), hunk.new_lines)
            yield removed, added

    def _pair_statements(self, removed: Span, added: Span) -> list[tuple[Span, Span]]:
        before = self._old.statements(removed)
        after = self._new.statements(added)
        if not self._old.text or max(len(before), len(after)) > _MAX_EDITS_IN_HUNK:
            return [(removed, added)]

        added_lines = {line.strip() for line in self._new[added].splitlines()}
        pairs = []
        for old, new in _align([self._old[span] for span in before], [self._new[span] for span in after]):
            old_span = _NOTHING if old is None else before[old]
            first_line = self._old[old_span].strip().partition("\n")[0].strip()
            if new is None and first_line and first_line in added_lines:
                return [(removed, added)]  # it was moved into a block, and must not stay behind as well
            pairs.append((old_span, _NOTHING if new is None else after[new]))
        return pairs

    def _add_statement(self, before: Span, after: Span) -> None:
        """Add one edit, or one for each entry or sentence if several differ. Those bring the new code with them."""
        old_text = self._old[before]
        new_text = self._new[after]
        was_one_line = "\n" not in old_text.strip()
        # A new string of one sentence is code. Otherwise a variant without that sentence would have an empty string.
        has_new_string = self._new.count_strings(after) > self._old.count_strings(before)
        fewest = 1 if old_text and was_one_line and not has_new_string else 2
        parts = _compare_pieces(self._old.pieces(before, fewest), self._new.pieces(after, fewest))
        sentence_count = sum(part.is_sentence for part in parts)
        entries = self._new.entries(after) if was_one_line else []
        if max(2, sentence_count) <= len(entries) <= _MAX_EDITS_IN_HUNK:
            self._add_collection(old_text, after, entries)
            return
        if not 2 <= sentence_count <= _MAX_EDITS_IN_HUNK:
            self._segments.append(_Segment(old_text, new_text, (self._number(),)))
            return

        code = "".join(part.old + part.new for part in parts if not part.is_sentence and part.old != part.new)
        code_alone = [self._number()] if code.strip(_PUNCTUATION) else []
        sentences = [self._number() for _ in range(sentence_count)]
        unused = iter(sentences)
        on_this_line: list[int] = []
        for part in parts:
            if part.is_sentence:
                on_this_line.append(next(unused))
                self._add_sentence(part, on_this_line)
            else:
                self._segments.append(_Segment(part.old, part.new, (*code_alone, *sentences)))
            if not part.is_sentence or "\n" in part.old + part.new:
                on_this_line = []

    def _add_collection(self, old_text: str, statement: Span, entries: Sequence[Span]) -> None:
        """Add an edit for the empty list or dict, and one for each entry. An entry brings the brackets with it."""
        numbers = tuple(self._number() for _ in range(1 + len(entries)))
        self._segments.append(_Segment(old_text, self._new[Span(statement.start, entries[0].start)], numbers))
        for entry, number in zip(entries, numbers[1:], strict=True):
            self._segments.append(_Segment("", self._new[entry], (number,)))
        self._segments.append(_Segment("", self._new[Span(entries[-1].end, statement.end)], numbers))

    def _add_sentence(self, part: "_Part", on_this_line: list[int]) -> None:
        """A line that is added or removed keeps its end for as long as it has any of its sentences."""
        own = (on_this_line[-1],)
        text = part.old + part.new
        if (part.old and part.new) or not text.endswith("\n"):
            self._segments.append(_Segment(part.old, part.new, own))
            return
        words = text.rstrip("\r\n")
        ending = text[len(words) :]
        if part.new:
            self._segments += [_Segment("", words, own), _Segment("", ending, tuple(on_this_line))]
        else:
            self._segments += [_Segment(words, "", own), _Segment(ending, "", tuple(on_this_line), needs_all=True)]

    def _add_unchanged(self, text: str) -> None:
        self._segments.append(_Segment(text, text))

    def _number(self) -> int:
        self.numbers.append(self._new_number())
        return self.numbers[-1]


class JsonEdits(TextEdits):
    """The edits of a JSON file. They are made with a comma after every entry, so that any entry can be the last."""

    def __init__(self, old: str, new: str, new_number: Callable[[], int]) -> None:
        super().__init__(_END_OF_LAST_ENTRY.sub(",", old), _END_OF_LAST_ENTRY.sub(",", new), new_number, is_prose=False)

    def apply(self, chosen: Collection[int]) -> str:
        return _COMMA_AFTER_LAST_ENTRY.sub("", super().apply(chosen))


@dataclass(frozen=True)
class _Part:
    """A stretch of one statement. It `is_sentence` if it is a sentence that was added, removed or reworded."""

    old: str
    new: str
    is_sentence: bool = False


def _compare_pieces(old: list[Piece], new: list[Piece]) -> list[_Part]:
    """Return the parts of a statement, in order. There are none if it is too long to compare."""
    if max(len(old), len(new)) > 4 * _MAX_EDITS_IN_HUNK:
        return []
    parts = []
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        removed = _with_spaces(old[old_start:old_end])
        added = _with_spaces(new[new_start:new_end])
        removed_text = "".join(piece.text for piece in removed)
        if tag == "equal":
            parts.append(_Part(removed_text, removed_text))
        elif all(piece.kind == "sentence" for piece in removed + added):
            for before, after in _align([piece.text for piece in removed], [piece.text for piece in added]):
                old_text = "" if before is None else removed[before].text
                parts.append(_Part(old_text, "" if after is None else added[after].text, is_sentence=True))
        else:
            parts.append(_Part(removed_text, ""))
            parts += [_Part("", piece.text, is_sentence=piece.kind == "sentence") for piece in added]
    return parts


def _with_spaces(pieces: Sequence[Piece]) -> list[Piece]:
    """Join each space to a sentence: to the one after it if the sentences were appended, or else to the one before."""
    were_appended = bool(pieces) and pieces[0].kind == "space" and pieces[-1].kind == "sentence"
    joined: list[Piece] = []
    for piece in pieces:
        kinds = (joined[-1].kind if joined else None, piece.kind)
        if kinds == (("space", "sentence") if were_appended else ("sentence", "space")):
            joined[-1] = Piece("sentence", joined[-1].text + piece.text)
        else:
            joined.append(piece)
    return joined


def _align(old: Sequence[str], new: Sequence[str]) -> list[tuple[int | None, int | None]]:
    """Pair each text of the shorter list with one of the longer, in order, so that the pairs are as alike as can be."""
    if len(old) > len(new):
        return [(before, after) for after, before in _align(new, old)]
    if len(old) == len(new) or not old or len(old) * len(new) > _MAX_PAIRS_COMPARED:
        return list(zip_longest(range(len(old)), range(len(new))))

    @cache
    def best(first_old: int, first_new: int) -> tuple[float, tuple[int, ...]]:
        """Return the likeness of the best pairing of the lists' ends, and the partner of each old text in it."""
        if first_old == len(old):
            return 0, ()
        likeness, partners = best(first_old + 1, first_new + 1)
        paired = likeness + likeness_of(old[first_old], new[first_new]), (first_new, *partners)
        if len(old) - first_old == len(new) - first_new:
            return paired
        return max(paired, best(first_old, first_new + 1))

    old_of = {after: before for before, after in enumerate(best(0, 0)[1])}
    return [(old_of.get(after), after) for after in range(len(new))]


def likeness_of(one: str, other: str) -> float:
    """Return the share of their words that two texts have in common, from 0 to 1."""
    return SequenceMatcher(None, one.split(), other.split()).quick_ratio()
