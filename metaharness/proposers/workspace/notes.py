"""The part of a proposer's notes that its brief quotes."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from metaharness.core.files.trees import File, Tree
from metaharness.core.records import storable
from metaharness.core.text import escape_controls

_MAX_CHARACTERS = 6000  # Of all the quoted files together.
_MAX_QUOTED = 6
_MAX_NAMED = 20
_PROSE_SUFFIXES = ("", ".md", ".txt")
# What a cut leaves of a word. The length is bounded, because some scripts put no spaces between words.
_LAST_PART_WORD = re.compile(r"\s+\S{0,40}\Z")
_FIRST_PART_WORD = re.compile(r"\A\S{0,40}\s+")


@dataclass(frozen=True)
class BriefedNotes:
    """`quoted` has the text of some files, by name. `others` names the rest, apart from `unnamed_count` more."""

    quoted: dict[str, str]
    others: list[str]
    unnamed_count: int


def quote_notes(notes: Tree) -> BriefedNotes:
    """Quote the notes that are prose, and name the others, such as scripts. Long ones are cut in the middle."""
    prose = [name for name, file in notes.items() if _is_prose(name, file)]
    prose = sorted(sorted(prose, key=_priority)[:_MAX_QUOTED])
    texts = {name: escape_controls(notes[name].data.decode(errors="replace").strip()) for name in prose}

    room = _MAX_CHARACTERS
    for position, name in enumerate(sorted(prose, key=lambda name: len(texts[name]))):
        share = room // (len(prose) - position)  # A short file leaves the rest of its share to the longer ones.
        room -= min(share, len(texts[name]))
        texts[name] = _cut_in_middle(texts[name], share)
    others = sorted(notes.keys() - texts.keys())
    return BriefedNotes(texts, others[:_MAX_NAMED], len(others[_MAX_NAMED:]))


def read_own_notes(folder: Path) -> Tree:
    """Return the notes in a user's own workspace. A file that would not be quoted is not read."""
    notes = {}
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if path.is_file() and not is_hidden:
            data = path.read_bytes() if path.suffix.lower() in _PROSE_SUFFIXES else b""
            notes[storable(relative.as_posix())] = File(data)
    return notes


def _is_prose(name: str, file: File) -> bool:
    is_text = b"\0" not in file.data and not file.is_link
    return is_text and PurePosixPath(name).suffix.lower() in _PROSE_SUFFIXES and bool(file.data.strip())


def _priority(name: str) -> tuple[bool, list[int], str]:
    """Files with no number in their names come first, and then the highest numbers, which are the latest."""
    numbers = [-int(digits) for digits in re.findall(r"[0-9]{1,9}", name)]
    return bool(numbers), numbers, name


def _cut_in_middle(text: str, limit: int) -> str:
    """Keep the start, where a summary would be, and more of the end, where the latest entries are."""
    if len(text) <= limit:
        return text
    start = _LAST_PART_WORD.sub("", text[: limit // 3])
    end = _FIRST_PART_WORD.sub("", text[-(limit - len(start)) :])
    return f"{start}\n[{len(text) - len(start) - len(end):,} characters are cut here. The file has them.]\n{end}"
