"""Finds the episodes of a task whose episodes are folders."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from metaharness.core.errors import UserError
from metaharness.core.files.globs import Globs
from metaharness.core.records import Split
from metaharness.tasks.common.settings import FolderSettings

_NAME_A_PARENT = "Name a folder that holds one folder for each episode."


class EpisodeFolder(NamedTuple):
    """`name` is the path from the project's folder. `split` is None unless the user has chosen one."""

    path: Path
    name: str
    split: Split | None


def episode_folders(config: FolderSettings, project: Path) -> Iterator[EpisodeFolder]:
    """Yield the folders inside each source, except those that are hidden or that `exclude` matches."""
    excluded = Globs(config.exclude)
    for split, source in config.sources(project).items():
        if not source.is_dir():
            raise UserError("is not a folder" if source.exists() else "no such folder", _NAME_A_PARENT, where=source)
        if project.resolve().is_relative_to(source.resolve()):
            raise UserError("holds the project itself", "Keep the episodes in a folder of their own.", where=source)
        folders = [
            path
            for path in sorted(source.iterdir())
            if path.is_dir() and not path.name.startswith((".", "__")) and f"{path.name}/" not in excluded
        ]
        is_one_episode = (source / "task.toml").exists()
        if not folders or is_one_episode:
            raise UserError("holds no episodes", _NAME_A_PARENT, where=source)
        for path in folders:
            yield EpisodeFolder(path, Path(os.path.relpath(path, project)).as_posix(), split)
