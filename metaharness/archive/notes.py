"""The proposer's notes. An iteration's count from the moment that the iteration is on record, and not before."""

import shutil
from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.records import Iteration
from metaharness.trees import Tree, read_tree, write_tree


def _staged(archive: Archive, iteration: int) -> Path:
    return archive.layout.notes.with_name(f"notes.{iteration}")


def read_notes(archive: Archive) -> Tree:
    places = (_staged(archive, len(archive.iterations)), archive.layout.notes)
    return next((read_tree(place) for place in places if place.is_dir()), {})


def record_iteration(archive: Archive, iteration: Iteration, notes: Tree | None) -> None:
    """`notes` is None if they are unchanged."""
    _settle(archive)
    if notes is not None:
        write_tree(notes, _staged(archive, iteration.number))
    archive.record(iteration)
    _settle(archive)


def _settle(archive: Archive) -> None:
    shutil.rmtree(_staged(archive, len(archive.iterations) + 1), ignore_errors=True)
    if (staged := _staged(archive, len(archive.iterations))).is_dir():
        shutil.rmtree(archive.layout.notes, ignore_errors=True)
        staged.rename(archive.layout.notes)
