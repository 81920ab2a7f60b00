"""Finds the episodes of a task whose episodes are folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.globs import Globs
from metaharness.core.records import Split


def episode_folders(config: TaskConfig, project: Path) -> Iterator[tuple[Path, str, Split | None]]:
    """Each folder, its path from the project, and the split that it was given."""
    excluded = Globs(config.exclude)
    for split, source in config.sources(project).items():
        if not source.is_dir():
            problem = "is not a folder" if source.exists() else "no such folder"
            raise UserError(problem, "Name a folder that holds one folder for each episode.", where=source)
        if project.resolve().is_relative_to(source.resolve()):
            raise UserError("holds the project itself", "Keep the episodes in a folder of their own.", where=source)
        inside = [path for path in sorted(source.iterdir()) if path.is_dir() and not path.name.startswith((".", "__"))]
        kept = [path for path in inside if f"{path.name}/" not in excluded]
        if not kept or (source / "task.toml").exists():
            raise UserError("holds no episodes", "Name a folder that holds one folder for each.", where=source)
        yield from ((path, Path(os.path.relpath(path, project)).as_posix(), split) for path in kept)


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise UserError("is not UTF-8 text", "Save the file as UTF-8.", where=path) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
