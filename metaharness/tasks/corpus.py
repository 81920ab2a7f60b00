"""Solved problems that a harness may search."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Episode, Placement, as_text, digest
from metaharness.core.resources import cache_folder
from metaharness.core.trees import write_atomically
from metaharness.tasks.base import Task, normalise
from metaharness.tasks.splits import Splits
from metaharness.tasks.tables import read_table

MAX_CHARACTERS = 100_000_000  # each sandbox holds it all
_METHOD = 1  # of the cleaning; what another found is not reused
_SOLUTION = "solution"


def read_corpus(config: TaskConfig, path: Path, emit: Listener) -> list[Episode]:
    """A worked solution is worth more than a bare answer, so a column of that name takes the target's place."""
    table = read_table(path, [config.input, config.target, _SOLUTION], config.sheet, one_row=True)
    names = [config.input, _SOLUTION if table.has_column(_SOLUTION) else config.target]
    table.unify(names)
    columns = list(map(table.column, names))
    for notice in table.review(columns):
        emit(Notice(notice))
    entries, size = {}, 0
    for line, row in table.rows:
        values = [value.strip() if isinstance(value := row.get(name), str) else value for name in columns]
        if empty := [name for name, value in zip(columns, values, strict=True) if value in (None, "", [])]:
            raise UserError(f"{empty[0]!r} is empty", "Fill it in, or delete the row.", where=table.where(line))
        if (size := size + len(as_text(values))) > MAX_CHARACTERS:
            raise UserError(f"holds more than {MAX_CHARACTERS:,} characters", "Use a sample of it.", where=path)
        entries[digest(values)] = Episode(values[0], values[1])
    if repeats := len(table.rows) - len(entries):
        emit(Notice(f"{repeats} rows of the corpus repeat another exactly; each is used once."))
    return list(entries.values())


def _alike(entries: Sequence[Episode], tests: Sequence[Episode]) -> set[int]:
    """This takes minutes for a large corpus, so the answer is kept."""
    key = digest(_METHOD, [(entry.input, entry.target) for entry in entries], [test.input for test in tests])
    with suppress(OSError, ValueError):
        return set(json.loads((cache_folder("corpora") / key).read_bytes()))
    from metaharness.tasks.duplicates import alike  # NumPy is slow to load

    found = list(alike(entries, tests))
    with suppress(OSError):
        write_atomically(cache_folder("corpora") / key, json.dumps(found).encode())
    return set(found)


def cleaned(task: Task, splits: Splits) -> list[Episode]:
    """Of all that is like an episode outside train. Those in no split count, as a larger split would take them."""
    if not task.corpus:
        return []
    train = {digest(normalise(item.episode.input)) for item in splits.items["train"]}
    left_out = _alike(task.corpus, [e for e in task.episodes if digest(normalise(e.input)) not in train])
    return [entry for place, entry in enumerate(task.corpus) if place not in left_out]


def cleaning_notes(task: Task, kept: int) -> list[str]:
    """For the user alone: the count says something about held-out."""
    count = len(task.corpus)
    note = f"Of the corpus's {count:,} problems, {count - kept:,} are left out as near-duplicates of episodes."
    return [note] * bool(task.corpus)


def exposure(inputs: Iterable[object], ledger: Iterable[Placement]) -> list[Placement]:
    """A proposer can read the corpus, so its problems are on record as train's are, and are never held out later."""
    recorded = {key for placement in ledger for key in placement.keys}
    keys = sorted({digest(normalise(given)) for given in inputs} - recorded)
    return [Placement(split="train", keys=keys)] if keys else []
