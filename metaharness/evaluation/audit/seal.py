"""The seal check: whether anything that a proposer can read has the input of a sealed episode."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.files.trees import Tree, walk
from metaharness.core.files.writing import write_atomically
from metaharness.core.records import SEALED, digest
from metaharness.core.resources import cache_folder
from metaharness.core.text import show_names
from metaharness.evaluation.audit.source_texts import SourceTexts
from metaharness.tasks.base import Task
from metaharness.tasks.quotations import Quotations, input_key, input_words, is_telling, texts_of, words_of
from metaharness.tasks.splits import Item, Splits

_METHOD = 1  # of the check; a file that another method found clean is read again
_RETIRE = "`metaharness retire --leaked` takes those episodes out of held-out for good"


@dataclass(frozen=True)
class Leak:
    """A file that has a sealed episode's input."""

    file: str
    item: Item


def proposer_visible_files(archive: Archive) -> Iterator[Path]:
    """Every file of the archive that a proposer has been given or has written, in any study."""
    others = (archive.layout.root / name for name in ("search/reduced", "proposer", "imports"))
    for folder in (*map(archive.layout.evidence, archive.studies), *others):
        if folder.is_dir():
            yield from filter(Path.is_file, walk(folder, lambda path: False))


def _texts(path: Path, data: bytes) -> list[str]:
    text = data.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        if path.suffix == ".jsonl":  # prompts repeat, and each text is then searched once
            return [said for line in text.split("\n") if line for said in texts_of(json.loads(line))]
    return [text]


class SealCheck:
    """It finds an input whatever its case, spacing, punctuation and escaping, and does not find a paraphrase.

    An input tells nothing if it is very short, or a part of a train or search episode's input or of a label.
    Files that were found clean are remembered by their hashes in the user's cache, unless the check is `thorough`.
    """

    def __init__(self, task: Task, splits: Splits, *, thorough: bool = False) -> None:
        self._task, self._thorough = task, thorough
        self._open = splits.items["train"] + splits.items["search"]
        hidden = (item for split in SEALED for item in splits.items[split])
        self._sealed = {input_key(item.episode): item for item in hidden if is_telling(item.episode)}

    @cached_property
    def _quotations(self) -> Quotations:
        return Quotations(self._task.episodes)

    @cached_property
    def _exposed(self) -> str:
        episodes = [item.episode for item in self._open]
        phrases = [*map(input_words, episodes), *map(words_of, self._task.labels(episodes))]
        return "\n".join(f" {' '.join(words)} " for words in phrases)

    def in_files(self, files: Tree) -> list[Leak]:
        """For the user's own files, which may be packed or encoded."""
        return self._scan(
            "files", ((name, file.data, partial(SourceTexts, {name: file})) for name, file in files.items())
        )

    def in_archive(self, archive: Archive) -> list[Leak]:
        root = archive.layout.root
        contents = ((path, path.read_bytes()) for path in proposer_visible_files(archive))
        return self._scan(
            "archive", ((str(path.relative_to(root)), data, partial(_texts, path, data)) for path, data in contents)
        )

    def _scan(self, kind: str, files: Iterable[tuple[str, bytes, Callable[[], Iterable[str]]]]) -> list[Leak]:
        """Each file comes with its name, its bytes and a way to get its texts."""
        if not self._sealed:
            return []
        basis = digest(_METHOD, kind, sorted(self._sealed), sorted(item.id for item in self._open))
        remembered = set[str]()
        with suppress(OSError):
            remembered = set() if self._thorough else set((cache_folder("seal") / basis).read_text().split())
        clean, leaks = set(remembered), list[Leak]()
        for name, data, texts in files:
            content = hashlib.sha256(data).hexdigest()[:32]
            if content in clean:
                continue
            found = [Leak(name, item) for item in self._quoted(texts())]
            leaks += found
            if not found:
                clean.add(content)
        if clean != remembered and not self._thorough:
            with suppress(OSError):
                write_atomically(cache_folder("seal") / basis, "\n".join(clean).encode())
        return leaks

    def _quoted(self, texts: Iterable[str]) -> Iterator[Item]:
        for key in sorted(self._quotations.among(texts) & self._sealed.keys()):
            item = self._sealed[key]
            if f" {' '.join(input_words(item.episode))} " not in self._exposed:
                yield item


def _summary(leaks: list[Leak]) -> str:
    """Files and counts only: the message is read by people and agents who write harnesses."""
    files, count = list(dict.fromkeys(leak.file for leak in leaks)), len({leak.item.id for leak in leaks})
    return f"{count} held-out {'episode is' if count == 1 else 'episodes are'} quoted in {show_names(files)}"


def refuse_leaky_files(check: SealCheck, files: Tree) -> None:
    """`files` are about to be shown to proposers."""
    if leaks := check.in_files(files):
        fix = f"Take the quotations out, or leave a seed's file out with `exclude` under [harness]. Or else, {_RETIRE}."
        raise UserError(f"{_summary(leaks)}, which a proposer would read", fix)


def refuse_broken_seal(check: SealCheck, archive: Archive) -> None:
    if leaks := check.in_archive(archive):
        problem = f"the seal is broken: {_summary(leaks)}, under .metaharness"
        raise UserError(problem, f"No look is taken until that is mended. {_RETIRE}.")


search_side = proposer_visible_files  # DEPRECATED: use proposer_visible_files
