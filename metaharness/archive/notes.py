"""The notes that proposers keep from one iteration to the next.

An iteration's notes take effect at the moment that the iteration is recorded, so that a crash can never leave one
without the other. They are first written to a staging folder, `notes.N`. That folder counts as the notes only while
the journal has exactly N iterations, and is then renamed to `notes`.
"""

import shutil
from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.core.files.trees import Tree, read_tree, write_tree
from metaharness.core.records import Iteration

_MAX_NAME_LENGTH = 200


def read_notes(archive: Archive) -> Tree:
    """Return the notes as the last recorded iteration left them."""
    for folder in (_staging_folder(archive, len(archive.iterations)), archive.layout.notes):
        if folder.is_dir():
            return read_tree(folder)
    return {}


def merge_notes(before: Tree, now: Tree, ours: Tree, iteration: int) -> Tree:
    """Apply one proposer's changes on top of those that other proposers made in the meantime.

    The proposer started from `before` and ended with `ours`. The archive has `now`. If both sides changed a file, both
    versions are kept, and ours is named after the iteration.
    """
    merged = dict(now)
    for name in before.keys() - ours.keys():
        if now.get(name) == before[name]:
            del merged[name]

    for name, file in ours.items():
        if file == before.get(name):
            continue
        changed_by_others = now.get(name) not in (None, before.get(name), file)
        is_also_folder = any(other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in merged)
        if changed_by_others or is_also_folder:
            flat_name = name.replace("/", "-")[-_MAX_NAME_LENGTH:]
            merged[f"iteration-{iteration}-{flat_name}"] = file
        else:
            merged[name] = file
    return merged


def record_iteration(archive: Archive, iteration: Iteration, notes: Tree | None) -> None:
    """Record an iteration together with the notes that it left. `notes` is None if they are unchanged."""
    _resolve_staging(archive)
    if notes is not None:
        write_tree(notes, _staging_folder(archive, len(archive.iterations) + 1))
    archive.record(iteration)
    _resolve_staging(archive)


def _staging_folder(archive: Archive, iteration_count: int) -> Path:
    return archive.layout.notes.with_name(f"notes.{iteration_count}")


def _resolve_staging(archive: Archive) -> None:
    """Move staged notes into place if their iteration was recorded, and delete them if it was not."""
    count = len(archive.iterations)
    shutil.rmtree(_staging_folder(archive, count + 1), ignore_errors=True)
    staged = _staging_folder(archive, count)
    if staged.is_dir():
        shutil.rmtree(archive.layout.notes, ignore_errors=True)
        staged.rename(archive.layout.notes)
