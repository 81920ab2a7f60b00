# DEPRECATED: use metaharness.evaluation.audit.access
from typing_extensions import deprecated

from metaharness.core.config import Config
from metaharness.evaluation.audit.access import attempts_in_trace as in_trace
from metaharness.evaluation.audit.access import private_file_names
from metaharness.tasks.base import Task


@deprecated("use access.private_file_names(task.files, config.task)", category=None)
def private_names(task: Task, config: Config) -> list[str]:
    return private_file_names(task.files, config.task)


__all__ = ["in_trace"]
