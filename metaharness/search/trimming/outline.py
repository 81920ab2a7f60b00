"""Finds the statements and the sentences of a text, in any language, by its indentation and its quotes.

A wrong guess here does no harm. It makes a change larger than it could be, or a variant that does not load.
"""

import re
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

_COMMENT_OR_STRING = re.compile(
    r"""\#[^\n]* | //[^\n]*
    | (?P<long>\"\"\"|'''|`) (?P<lines>(?:\\.|[^\\])*?) (?P=long)
    | (?P<short>["']) (?P<line>(?:\\.|[^\\\n])*?) (?P=short)""",
    re.VERBOSE | re.DOTALL,
)
_SPACE_OR_SENTENCE = re.compile(
    r"""(?P<space>(?:\s|\\n)+)
    | (?:\d+\.\ )? (?:\\[^n]|[^\\\n])+?
      (?: (?<!e\.g)(?<!i\.e)[.!?](?=\s|\\n|\Z) | 。 | (?=\r?\n|\\n|\Z) )""",
    re.VERBOSE,
)
_STRING_ON_ITS_OWN_LINE = re.compile(r"""[ \t]*f?(["'])(?!\1).*\1,?\s*""")
_CONTINUES_A_STATEMENT = re.compile(r"\s*(?:[)\]}]|(?:else|elif|except|finally|catch|end|fi|done)\b)")
_OPENS_A_COLLECTION = re.compile(r"(?:^|=)\s*[\[{]\s*$")
_STARTS_A_BRANCH = re.compile(r"\s*elif\b")
_LOOK_BEHIND = 200  # characters before a string that show whether it is a docstring


class Span(NamedTuple):
    """A part of a text, as the offsets of its first character and of the one after its last."""

    start: int
    end: int


class Piece(NamedTuple):
    """A sentence, the space between two sentences, or all the code between two strings."""

    kind: Literal["sentence", "space", "code"]
    text: str


class Outline:
    """One version of a text file. If it `is_prose`, all of it is like the inside of a string."""

    def __init__(self, text: str, *, is_prose: bool) -> None:
        self.text = text
        self._is_prose = is_prose
        self._line_starts = [0, *accumulate(len(line) for line in _lines(text))]
        self._strings = [Span(0, len(text))] if is_prose else _strings_in(text)

    def __getitem__(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def lines(self, first: int, count: int) -> Span:
        """Return the span of `count` lines, of which the first has the index `first`."""
        return Span(self._line_starts[first], self._line_starts[first + count])

    def statements(self, block: Span) -> list[Span]:
        """Divide whole lines into statements. A statement includes what is indented under it, and its strings."""
        starts = [block.start]
        position = block.start
        indent = None
        follows_decorator = False
        for line in _lines(self[block]):
            if line.strip():
                depth = len(line) - len(line.lstrip())
                continues = follows_decorator or _CONTINUES_A_STATEMENT.match(line) or self._is_in_string(position)
                if _STARTS_A_BRANCH.match(line) and _STARTS_A_BRANCH.match(self.text, starts[-1]):
                    continues = False  # the `if` is not in this block, so each branch can do without the others
                if indent is None:
                    indent = depth
                elif depth <= indent and not continues:
                    starts.append(position)
                    indent = depth
                follows_decorator = line.lstrip().startswith("@")
            position += len(line)
        return [Span(start, end) for start, end in pairwise([*starts, block.end]) if start < end]

    def entries(self, statement: Span) -> list[Span]:
        """Return the entries of the list or dict that a statement defines, if they have lines of their own."""
        lines = _lines(self[statement].rstrip())
        if len(lines) < 3 or not _OPENS_A_COLLECTION.search(lines[0]) or lines[-1].strip(" \t;") not in ("]", "}"):
            return []
        start = statement.start + len(lines[0])
        entries = self.statements(Span(start, start + sum(map(len, lines[1:-1]))))
        return entries if all(self[entry].rstrip().endswith(",") for entry in entries[:-1]) else []

    def count_strings(self, span: Span) -> int:
        return len(self._strings_within(span))

    def pieces(self, statement: Span, fewest: int) -> list[Piece]:
        """Divide a statement. A string with fewer than `fewest` sentences is code, as an error message is."""
        pieces = []
        position = statement.start
        for string in self._strings_within(statement):
            if self._is_docstring(string):
                continue
            place = Span(max(string.start, statement.start), min(string.end, statement.end))
            prose = _prose_pieces(self[place])
            sentence_count = sum(piece.kind == "sentence" for piece in prose)
            line = self._line_in_list_of_strings(string, statement)
            if line and sentence_count == 1:
                place = line
                prose = [Piece("sentence", self[line])]
            elif sentence_count < fewest and place == string and not self._is_prose:
                continue
            if place.start >= position:
                pieces += [Piece("code", self.text[position : place.start]), *prose]
                position = place.end
        pieces.append(Piece("code", self.text[position : statement.end]))
        return [piece for piece in pieces if piece.text]

    def _strings_within(self, span: Span) -> list[Span]:
        first = bisect_right(self._strings, span.start, key=lambda string: string.end)
        last = bisect_right(self._strings, span.end - 1, key=lambda string: string.start)
        return self._strings[first:last] if span.start < span.end else []

    def _is_in_string(self, position: int) -> bool:
        index = bisect_right(self._strings, position, key=lambda string: string.start) - 1
        return index >= 0 and position <= self._strings[index].end

    def _is_docstring(self, string: Span) -> bool:
        before = self.text[max(0, string.start - _LOOK_BEHIND) : string.start]
        last_line = before.rpartition("\n")[2]
        if self._is_prose or last_line.strip() not in ('"""', "'''"):
            return False
        return not before.removesuffix(last_line).rstrip().endswith(("(", "[", ",", "=", "+", "\\"))

    def _line_in_list_of_strings(self, string: Span, statement: Span) -> Span | None:
        """Return the string's line if the string has it to itself, and so has a neighbour in the same statement."""

        def is_string_line(index: int) -> bool:
            if not 0 <= index < len(self._line_starts) - 1:
                return False
            line = self.lines(index, 1)
            is_inside = statement.start <= line.start and line.end <= statement.end
            return is_inside and bool(_STRING_ON_ITS_OWN_LINE.fullmatch(self[line]))

        own = bisect_right(self._line_starts, string.start) - 1
        if self._is_prose or " " not in self[string] or not is_string_line(own):
            return None
        return self.lines(own, 1) if is_string_line(own - 1) or is_string_line(own + 1) else None


def _lines(text: str) -> list[str]:
    """Split a text as git does, at line feeds alone."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _strings_in(code: str) -> list[Span]:
    """Return the insides of the string literals."""
    strings = []
    for match in _COMMENT_OR_STRING.finditer(code):
        if match["long"] or match["short"]:
            strings.append(Span(*match.span("lines" if match["long"] else "line")))
    return strings


def _prose_pieces(prose: str) -> list[Piece]:
    pieces = []
    position = 0
    for match in _SPACE_OR_SENTENCE.finditer(prose):
        pieces.append(Piece("code", prose[position : match.start()]))
        pieces.append(Piece("space" if match["space"] else "sentence", match[0]))
        position = match.end()
    pieces.append(Piece("code", prose[position:]))
    return [piece for piece in pieces if piece.text]
