"""Episodes, their splits, and the graders."""

from collections.abc import Callable
from pathlib import Path

from metaharness.config import TaskConfig
from metaharness.events import Listener
from metaharness.tasks.base import Task


def load_task(
    config: TaskConfig, project: Path, emit: Listener, spared: Callable[[str], bool] = lambda _: False
) -> Task:
    """`spared` tells the project's files that are known to be the harness's, and so not the grader's."""
    if config.kind == "python":
        from metaharness.tasks.python import PythonTask

        return PythonTask(config, project)
    if config.kind == "command":
        from metaharness.tasks.command import CommandTask

        return CommandTask(config, project, emit, spared)
    if config.kind == "harbor":
        from metaharness.tasks.harbor import HarborTask

        return HarborTask(config, project)
    from metaharness.tasks.labelled import LabelledTask

    return LabelledTask(config, project, emit)
