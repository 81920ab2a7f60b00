"""The proposer's notes. An iteration's count from the moment that the iteration is on record, and not before."""

import shutil
from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.core.records import Iteration
from metaharness.core.trees import Tree, read_tree, write_tree


def _staged(archive: Archive, count: int) -> Path:
    return archive.layout.notes.with_name(f"notes.{count}")


def read_notes(archive: Archive) -> Tree:
    places = (_staged(archive, len(archive.iterations)), archive.layout.notes)
    return next((read_tree(place) for place in places if place.is_dir()), {})


def merged(before: Tree, now: Tree, ours: Tree, iteration: int) -> Tree:
    """Our changes to `before`, on top of other proposers'. Of a file that both changed, both versions stay."""
    notes = dict(now)
    for name in before.keys() - ours.keys():
        if now.get(name) == before[name]:
            del notes[name]
    for name, file in ours.items():
        if file != before.get(name):
            nested = any(other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in notes)
            clashes = nested or now.get(name) not in (None, before.get(name), file)
            notes[f"iteration-{iteration}-{name.replace('/', '-')[-200:]}" if clashes else name] = file
    return notes


def record_iteration(archive: Archive, iteration: Iteration, notes: Tree | None) -> None:
    """`notes` is None if they are unchanged."""
    _settle(archive)
    if notes is not None:
        write_tree(notes, _staged(archive, len(archive.iterations) + 1))
    archive.record(iteration)
    _settle(archive)


def _settle(archive: Archive) -> None:
    shutil.rmtree(_staged(archive, len(archive.iterations) + 1), ignore_errors=True)
    if (staged := _staged(archive, len(archive.iterations))).is_dir():
        shutil.rmtree(archive.layout.notes, ignore_errors=True)
        staged.rename(archive.layout.notes)
