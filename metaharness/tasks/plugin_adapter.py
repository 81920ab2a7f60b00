"""A third party's task: an object with the same functions as a `python` task's file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

from metaharness.core.config import TaskConfig
from metaharness.core.config.section import Options
from metaharness.core.errors import UserError
from metaharness.core.events import Notice
from metaharness.core.plugin_loader import Context, load_plugin
from metaharness.core.records import Episode
from metaharness.tasks.base import TaskContext
from metaharness.tasks.python import CodeKind
from metaharness.tasks.python.task_file import TaskCode


class Task(Protocol):
    """What a task plug-in provides.

    It may also have a `description` for the proposer, a list of the `files` that it reads, an `identity` that changes
    whenever its grading might, and a class `World`. With a `World`, `grade` gets the world as its third argument.
    """

    def episodes(self) -> Iterable[Episode]:
        """Return every episode. Leave this method out if [task] names a table."""

    def grade(self, episode: Episode, answer: Any, /) -> float | Mapping[str, Any]:
        """Return a score, or a mapping with a "score" and any metrics and feedback."""


class PluginKind(CodeKind):
    """The settings of any kind that is not built in. `options` are passed to the plug-in."""

    is_plugin: ClassVar[bool] = True

    options: Options = {}

    def load_code(self, context: TaskContext) -> TaskCode:
        plugin_context = Context(context.project, self._settings(), lambda text: context.emit(Notice(text)))
        plugin = load_plugin("task", self.kind, plugin_context)

        names = getattr(plugin.instance, "files", [])
        if not isinstance(names, list | tuple) or not all(isinstance(name, str | Path) for name in names):
            raise UserError(f"the `files` of {plugin.title} are not a list of paths", "Tell its author.")
        files = [context.project / name for name in names]
        for path in files:
            if not path.is_file():
                raise UserError(f"no such file, and {plugin.title} reads it", "Check its options.", where=path)
        return TaskCode(
            name=self.kind,
            path=plugin.path,
            namespace=plugin.instance,
            description=str(getattr(plugin.instance, "description", "")),
            hashed_files=files,
            private_files=plugin.files,
            identity=plugin.identity,
        )

    def _settings(self) -> dict[str, Any]:
        """Return `Context.settings`. Plug-ins are promised every key of [task], so other kinds' keys have defaults."""
        defaults = {
            key: field.get_default()
            for key, field in TaskConfig.all_keys().items()
            if key not in PluginKind.model_fields
        }
        return defaults | self.model_dump()
