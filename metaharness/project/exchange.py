"""`export` and `import`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from metaharness.archive import database
from metaharness.archive.lock import locked
from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.events import Notice
from metaharness.core.keys import concealed, project_keys
from metaharness.core.records import Candidate, Import, Json
from metaharness.core.seed import some
from metaharness.core.trees import staged, write_atomically, write_tree
from metaharness.evaluation.setup import describe_setup, recorded_labels
from metaharness.evaluation.splitting import record_splits
from metaharness.exchange.bundle import bundle
from metaharness.exchange.importing import add_import, without_heldout
from metaharness.exchange.patch import origin_of, top_of, write_patch
from metaharness.exchange.reading import read_transcripts
from metaharness.project.state import Project
from metaharness.tasks.splits import split_episodes


def export(project: Project, name: str, folder: Path) -> Candidate:
    archive = project.archive()
    candidate = archive.find(name)
    archive = archive.as_of(candidate)
    with staged(folder) as scratch:
        write_tree(bundle(archive, candidate, project.config, _setup(project, archive)), scratch)
    project.seed_folders.keep_out(folder)
    return candidate


def _setup(project: Project, archive: Archive) -> dict[str, Json]:
    """A study of format 1 kept none, so the project file as it is now must serve."""
    if (kept := project.layout.setup(archive.study.id)).exists():
        return dict(json.loads(kept.read_bytes()))
    return describe_setup(project.config, project.root, recorded_labels(archive, project.config))


def patch_of(project: Project, name: str) -> bytes:
    archive = project.archive()
    candidate = archive.find(name)
    seed = origin_of(archive, candidate)
    if seed.tree == candidate.tree:
        raise UserError(f"{candidate.name} has the seed's own files, so there is no patch", "Name another candidate.")
    return write_patch(
        archive.source(seed), archive.source(candidate), project.seed_folders.named(seed.folder).path, project.root
    )


def save_patch(project: Project, name: str, path: Path) -> Path:
    """Returns the folder in which it applies."""
    patch = patch_of(project, name)
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(b"diff --git ")):
        raise UserError("already exists, and is not a patch", "Name a new file.", where=path)
    write_atomically(path, patch)
    project.seed_folders.keep_out(path)
    archive = project.archive()
    return top_of(project.seed_folders.named(origin_of(archive, archive.find(name)).folder).path, project.root)


def import_(project: Project, paths: Sequence[Path], name: str | None, *, skip_heldout: bool) -> tuple[Import, bool]:
    """The splits go on record first, so that what is checked as held-out stays so."""
    task = project.task()
    transcripts, passed_over = read_transcripts(paths)
    keys = project_keys(project.config)
    transcripts = [replace(found, trace=concealed(found.trace, keys)) for found in transcripts]
    if passed_over:
        project.emit(Notice(f"Passed over, as they hold no transcripts: {some(list(map(str, passed_over)))}."))
    try:
        if not project.layout.root.exists():  # so that a refusal leaves no archive behind
            without_heldout(transcripts, task, split_episodes(task, project.config.task, []), skip=skip_heldout)
        with locked(project.layout, "import"):
            setting = project.setting(task, project.limits())
            clean = without_heldout(transcripts, task, setting.splits, skip=skip_heldout)
            record_splits(setting.archive, setting.splits)
            added = add_import(setting.archive, name or paths[0].resolve().stem, clean)
            database.publish(setting.archive)
    finally:
        # Among the seed's files, they would reach a proposer unchecked.
        for path in {transcript.path for transcript in transcripts}:
            project.seed_folders.keep_out(path)
    if len(clean) < len(transcripts):
        project.emit(Notice(f"Left out {len(transcripts) - len(clean):,} transcripts that contain held-out inputs."))
    return added
