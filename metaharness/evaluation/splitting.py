"""Splits a project's episodes in the light of its archive: what was placed, edited, shown, used and retired."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from metaharness.archive import imports
from metaharness.archive.store import Archive
from metaharness.core.config import TaskConfig
from metaharness.core.records import SEALED, Episode, KnownRow, Placement, Retirement, Revision
from metaharness.tasks.base import Task
from metaharness.tasks.history import (
    History,
    RowMatcher,
    known_row,
    present_rows,
    replay_revisions,
    revision_of,
    row_key,
)
from metaharness.tasks.quotations import Quotations, input_key, is_telling
from metaharness.tasks.splits import Splits, known_by_input, retirement_of, split_episodes

_FEW_USED = 0.2  # of held-out


def splits_of(task: Task, config: TaskConfig, archive: Archive, retiring: Sequence[Retirement] = ()) -> Splits:
    """Nothing is written: `record_splits` does that. `retiring` are retirements that are not on record yet."""
    ledger = archive.splits.read()
    rows, revision = _matched_rows(task, archive, ledger)
    history = History(
        rows,
        revision,
        used=archive.used_marks(),
        retired={mark for record in (*archive.retirements, *retiring) for mark in record.marks},
    )
    shown = _already_shown(archive, task)
    splits = split_episodes(task, config, ledger, shown, history)
    if few_used := _few_used(splits, history):
        marks = {*history.retired, *few_used.marks}
        splits = split_episodes(task, config, ledger, shown, replace(history, retired=marks))
        splits.notices.append(
            "The few held-out episodes that looks had used are retired, so the rest have a new error budget."
        )
        splits.retirements.append(few_used)
    splits.retirements += retiring
    return splits


def _few_used(splits: Splits, history: History) -> Retirement | None:
    """A few used episodes are retired, rather than deny all the others a new error budget."""
    heldout = splits.items["heldout"]
    used = [item for item in heldout if not item.marks.isdisjoint(history.used)]
    return retirement_of(used, "used") if 0 < len(used) <= _FEW_USED * len(heldout) else None


def record_splits(archive: Archive, splits: Splits) -> None:
    """The revision goes first. It ties edited rows to their splits, whether or not the placements follow."""
    if splits.revision:
        archive.revisions.append(splits.revision)
    archive.splits.append(*splits.placements)
    if splits.retirements:
        archive.retirements.append(*splits.retirements)


def _matched_rows(task: Task, archive: Archive, ledger: list[Placement]) -> tuple[dict[str, KnownRow], Revision | None]:
    episodes = {name: known_by_input(part) for name, part in (task.datasets or {"": task}).items()}
    present = present_rows(episodes)
    placed = {key: placement.split for placement in ledger for key in placement.keys}
    stated = {row_key(episode) for found in episodes.values() for episode in found if episode.split}
    known, listed = replay_revisions(archive.revisions)
    if known or not present:
        rows = RowMatcher(present, known, listed, placed, stated).rows()
        return rows, revision_of(rows, known, listed)

    # An archive from before format 5 kept only its rows' hashes. Its traces and train files have what was seen.
    gone = {row.key: row for row in _recorded_rows(archive) if row.key in placed and row.key not in present}
    known = gone | {key: row for key, row in present.items() if placed.get(key) in ("train", "search")}
    rows = RowMatcher(present, known, known.keys(), placed, stated).rows()
    return rows, Revision(rows=[*gone.values(), *rows.values()], removed=sorted(gone))


def _recorded_rows(archive: Archive) -> Iterator[KnownRow]:
    for study in archive.studies:
        path = archive.layout.evidence(study) / "train.jsonl"
        for example in map(json.loads, path.read_bytes().splitlines() if path.exists() else ()):
            yield known_row([Episode(example["input"], example["target"])])
    seeds = {archive.candidates[name].tree for name in archive.former_seeds}
    keys = [key for key in archive.all_results if key[2] in SEALED or (key[2] == "search" and key[1] in seeds)]
    runs = {result.episode: result for key in keys for result in archive.all_results[key].values()}
    for result in runs.values():
        try:
            trace = archive.trace(result)
            yield known_row([Episode(trace[0]["input"], trace[-1].get("target"))])
        except (OSError, ValueError, LookupError):  # `verify` names a damaged trace, and must get that far
            continue


def _already_shown(archive: Archive, task: Task) -> Callable[[Episode], bool]:
    """Whether an import or a candidate's files quote an episode. Nothing is read until one is about to be sealed."""

    @cache
    def keys() -> set[str]:
        quotations = Quotations(task.episodes)
        imported = imports.traces_of(archive.layout, archive.imports)
        found = {key for trace in imported for key in quotations.quoted(trace)}
        files = {file.data for candidate in archive.candidates.values() for file in archive.source(candidate).values()}
        in_files = quotations.among(data.decode(errors="replace") for data in files)
        return found | (in_files & _told_by_input(task))

    return lambda episode: bool(archive.imports or archive.candidates) and input_key(episode) in keys()


def _told_by_input(task: Task) -> set[str]:
    """Source code has any short input by chance, and may well repeat the instruction that all worlds share."""
    return {input_key(episode) for episode in known_by_input(task) if is_telling(episode)}
