"""Files of a proposal that git, or a filesystem that ignores case, would refuse."""

import re
import unicodedata
from collections.abc import Iterator

from metaharness.core.trees import Tree

# With the short names and the streams by which Windows reaches the same files.
_MODULES = re.compile(r"(\.gitmodules|gitmod~\d|(?:g|gi|gi7|gi7e|gi7eb|gi7eba)?~\d+)[. ]*(:.*)?", re.IGNORECASE)
_ATTRIBUTES = re.compile(r"(\.gitattributes|gitatt~\d|(?:g|gi|gi7|gi7d|gi7d2|gi7d29)?~\d+)[. ]*(:.*)?", re.IGNORECASE)
_LONGEST_ATTRIBUTE = 2047


def _places(name: str) -> Iterator[str]:
    parts = name.split("/")
    return ("/".join(parts[:length]) for length in range(1, len(parts) + 1))


def _folded(place: str) -> str:
    return unicodedata.normalize("NFD", place).casefold()


def _git_refuses(name: str, data: bytes) -> bool:
    """A harness has no submodules, so it has no use for a .gitmodules, most of whose values git checks."""
    *folders, last = name.split("/")
    if _MODULES.fullmatch(last) or any(_MODULES.fullmatch(part) or _ATTRIBUTES.fullmatch(part) for part in folders):
        return True
    return bool(_ATTRIBUTES.fullmatch(last)) and max(map(len, data.split(b"\n"))) > _LONGEST_ATTRIBUTE


def portable(tree: Tree, seed: Tree) -> tuple[Tree, str]:
    """The acceptable files, and what was wrong with the first that is not. What the user's seed has is acceptable."""
    given = {place for name in seed for place in _places(name)}
    spellings = {_folded(place): place for name in sorted(tree) for place in _places(name) if place in given}
    kept, problem = {}, ""
    for name, file in sorted(tree.items()):
        new = (place for place in _places(name) if place not in given)
        clash = next((place for place in new if spellings.setdefault(_folded(place), place) != place), None)
        if clash:
            problem = problem or f"{clash!r} and {spellings[_folded(clash)]!r} differ only in case or Unicode form"
        elif seed.get(name) != file and _git_refuses(name, file.data):
            problem = problem or f"git refuses, or may refuse, a file such as {name!r}"
        else:
            kept[name] = file
    return kept, problem
