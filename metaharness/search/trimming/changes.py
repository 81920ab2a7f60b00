"""Divides the difference between a seed and a winner into changes, and builds the harness that has any set of them.

A change is an edit of a text file, or else one of these as a whole: a deletion, a rename, a binary file, a new mode.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from metaharness.core.files.trees import File, LargeTree, Tree, changed_paths, folders_above, sharing_with
from metaharness.search.trimming.edits import JsonEdits, TextEdits, likeness_of

_PROSE_SUFFIXES = {".txt", ".md", ".markdown", ".rst", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl"}
_MAX_DIVIDED_BYTES = 1024**2
_RENAME_LIKENESS = 0.7
_SHORTEST_EDITED_RENAME = 100  # bytes; shorter files are alike by chance
_MAX_RENAMES_COMPARED = 400


@dataclass(frozen=True)
class _FileChanges:
    """The changes to one file. `whole`, `rename` and `mode` are the numbers of those changes, if it has them."""

    old_path: str
    new_path: str
    old: File | None
    new: File | None
    whole: int | None = None
    rename: int | None = None
    mode: int | None = None
    edits: TextEdits | None = None

    def path(self, chosen: Collection[int]) -> str:
        return self.new_path if self.rename in chosen else self.old_path

    def file(self, chosen: Collection[int]) -> File | None:
        if self.edits is None or self.new is None:
            return self.new if self.whole in chosen else self.old
        if self.old is None and not any(number in chosen for number in self.edits.numbers):
            return None
        executable = self.old.executable if self.old and self.mode not in chosen else self.new.executable
        return File(self.edits.apply(chosen).encode(), executable)


class Changes:
    """The changes from `seed` to `winner`, numbered from 0 in the order of their files and lines.

    `links` are the symbolic links in the seed's folder, with their targets. A tree holds a link as a copy, which
    follows its target here.
    """

    def __init__(self, seed: Tree, winner: Tree, links: Mapping[str, str]) -> None:
        self.count = 0
        self._seed = seed
        self._winner = winner
        paths = changed_paths(seed, winner)
        self._copies = self._linked_copies(paths, links)
        paths = [path for path in paths if path not in self._copies]
        renamed_from = self._renames(paths)
        self._files = [
            self._divide(renamed_from.get(path, path), path) for path in paths if path not in renamed_from.values()
        ]

    def apply(self, chosen: Collection[int]) -> Tree | None:
        """Return the seed with the chosen changes, or None if it would have a file and a folder of the same name."""
        tree = dict(self._winner)
        for changes in self._files:
            tree.pop(changes.new_path, None)
        for changes in self._files:
            if file := changes.file(chosen):
                tree[changes.path(chosen)] = file
        for copy, target in self._copies.items():
            tree.pop(copy, None)
            if target in tree:
                tree[copy] = tree[target]

        paths = [changes.path(chosen) for changes in self._files]
        if any(folder in tree for path in paths if path in tree for folder in folders_above(path)):
            return None
        return sharing_with(self._winner, tree) if isinstance(self._winner, LargeTree) else tree

    def _divide(self, old_path: str, new_path: str) -> _FileChanges:
        old = self._seed.get(old_path)
        new = self._winner.get(new_path)
        rename = None if old_path == new_path else self._new_number()
        if old == new:
            return _FileChanges(old_path, new_path, old, new, rename=rename)
        old_text = _text_of(old) if old else ""
        new_text = _text_of(new) if new else None
        if old_text is None or not new_text:
            return _FileChanges(old_path, new_path, old, new, whole=self._new_number(), rename=rename)

        mode = self._new_number() if old and new and old.executable != new.executable else None
        suffix = PurePosixPath(new_path).suffix.lower()
        if suffix == ".json":
            edits: TextEdits = JsonEdits(old_text, new_text, self._new_number)
        else:
            edits = TextEdits(old_text, new_text, self._new_number, is_prose=suffix in _PROSE_SUFFIXES)
        return _FileChanges(old_path, new_path, old, new, rename=rename, mode=mode, edits=edits)

    def _new_number(self) -> int:
        self.count += 1
        return self.count - 1

    def _linked_copies(self, paths: list[str], links: Mapping[str, str]) -> dict[str, str]:
        """Return the target of each changed file that is a link's copy in both trees."""
        copies = {}
        for path in paths:
            for link in links.keys() & {path, *folders_above(path)}:
                target = links[link] + path.removeprefix(link)
                if all(tree.get(path) == tree.get(target) for tree in (self._seed, self._winner)):
                    copies[path] = target
        return copies

    def _renames(self, paths: list[str]) -> dict[str, str]:
        """Return the former path of each new file that has all or most of a deleted file's contents."""
        deleted = {path: self._seed[path] for path in paths if path not in self._winner and self._seed[path].data}
        added = {path: self._winner[path] for path in paths if path not in self._seed}
        compares_texts = len(deleted) * len(added) <= _MAX_RENAMES_COMPARED

        def likeness(old: File, new: File) -> float:
            if old.id == new.id:
                return 1
            if not compares_texts or len(old.data) < _SHORTEST_EDITED_RENAME:
                return 0
            return likeness_of(_text_of(old) or "", _text_of(new) or "") if _text_of(old) else 0

        pairs = [(likeness(old, new), before, after) for before, old in deleted.items() for after, new in added.items()]
        renamed_from: dict[str, str] = {}
        for _, before, after in sorted((pair for pair in pairs if pair[0] >= _RENAME_LIKENESS), reverse=True):
            if after not in renamed_from and before not in renamed_from.values():
                renamed_from[after] = before
        return renamed_from


def _text_of(file: File) -> str | None:
    """Return a file's text, or None if it is a link, is binary or is too large to divide."""
    data = file.data
    if file.is_link or b"\0" in data or len(data) > _MAX_DIVIDED_BYTES:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
