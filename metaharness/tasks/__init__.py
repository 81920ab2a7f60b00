"""Episodes, their splits, and the graders."""

from collections.abc import Callable
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.events import Listener
from metaharness.tasks.base import Task

BUILT_IN = {
    "classification": "metaharness.core.config.task:TaskConfig",
    "qa": "metaharness.core.config.task:TaskConfig",
    "python": "metaharness.core.config.task:TaskConfig",
    "command": "metaharness.core.config.task:TaskConfig",
    "harbor": "metaharness.core.config.task:TaskConfig",
}
PLUGIN = "metaharness.core.config.task:TaskConfig"


def load_task(
    config: TaskConfig, project: Path, emit: Listener, spared: Callable[[str], bool] = lambda _: False
) -> Task:
    """`spared` tells the project's files that are known to be the harness's, and so not the grader's."""
    if config.kind == "python" or config.kind not in BUILT_IN:
        return _from_code(config, project, emit)
    if config.kind == "command":
        from metaharness.tasks.command import CommandTask

        return CommandTask(config, project, emit, spared)
    if config.kind == "harbor":
        from metaharness.tasks.harbor import HarborTask

        return HarborTask(config, project)
    if config.datasets:
        from metaharness.tasks.datasets import DatasetsTask

        return DatasetsTask(config, project, emit)
    from metaharness.tasks.labelled import LabelledTask

    return LabelledTask(config, project, emit)


def _from_code(config: TaskConfig, project: Path, emit: Listener) -> Task:
    from metaharness.tasks.plugin_adapter import plugged_source
    from metaharness.tasks.python import PythonTask
    from metaharness.tasks.task_file import run_task_file

    own = [project / (config.path or "task.py")] if config.kind == "python" else []
    for path in (*own, *(project / name for name in config.files)):
        if not path.is_file():
            raise UserError("no such file", "Correct `path` or `files` under [task].", where=path)
    return PythonTask(config, project, emit, run_task_file(own[0]) if own else plugged_source(config, project, emit))
