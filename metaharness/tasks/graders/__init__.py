"""The graders of a `qa` task. Each scores an answer against one accepted target."""

from metaharness.core.config import TaskConfig
from metaharness.tasks.graders.base import Grader
from metaharness.tasks.graders.confined import Mathematics, Regex
from metaharness.tasks.graders.plain import F1, Contains, Exact, Fields, Judged, Numeric

_GRADERS: dict[str, type[Grader]] = {
    "exact": Exact,
    "contains": Contains,
    "regex": Regex,
    "numeric": Numeric,
    "f1": F1,
    "json": Fields,
    "math": Mathematics,
    "judge": Judged,
}


def grader_of(config: TaskConfig) -> Grader:
    return _GRADERS[config.grader](config)
