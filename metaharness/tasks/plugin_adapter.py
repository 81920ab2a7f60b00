"""A third party's task: an object with what a task file has."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from metaharness.core import registry
from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Episode
from metaharness.tasks.task_file import Source


class Task(Protocol):
    """It may also have a `description`, the `files` that it reads, an `identity`, and a class `World`."""

    def episodes(self) -> Iterable[Episode]: ...

    def grade(self, episode: Episode, answer: Any, /) -> float | Mapping[str, Any]: ...


def plugged_source(config: TaskConfig, project: Path, emit: Listener) -> Source:
    context = registry.Context(project, config.model_dump(), lambda text: emit(Notice(text)))
    plugin = registry.make("task", config.kind, context)
    named = getattr(plugin.made, "files", [])
    if not isinstance(named, list | tuple) or not all(isinstance(name, str | Path) for name in named):
        raise UserError(f"the `files` of {plugin.title} are not a list of paths", "Tell its author.")
    files = [project / name for name in named]
    if lost := [path for path in files if not path.is_file()]:
        raise UserError(f"is no file, and {plugin.title} reads it", "Check its options.", where=lost[0])
    description = str(getattr(plugin.made, "description", ""))
    return Source(config.kind, plugin.path, plugin.made, description, files, plugin.files, plugin.identity)
