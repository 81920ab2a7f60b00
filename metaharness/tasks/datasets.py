"""One task on several tables, each with its own labels, splits and train stream."""

from collections.abc import Sequence
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.events import Listener
from metaharness.core.records import Episode
from metaharness.core.scale import Scale
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Attempt, Grade, Task
from metaharness.tasks.labelled import LabelledTask

_RULES = (
    "There are several datasets. The harness is built, and taught if it learns, once for each: `ctx.train` and "
    "`ctx.labels` are then that dataset's, and nothing carries over to another. The score is the mean of the datasets' "
    "scores. A trace's `input` names its dataset, and scores.json has the score on each."
)
_TRANSFER = "It will also be tried on datasets that you never see, so it should work on any."


class DatasetsTask(Task):
    """They share a grader, so any of them can grade an episode."""

    scale = Scale(by_dataset=True)

    def __init__(self, config: TaskConfig, project: Path, emit: Listener) -> None:
        self.datasets = {part.name: LabelledTask(config.narrowed(part), project, emit) for part in config.datasets}
        self._first = self.datasets[config.datasets[0].name]
        self.name, self.grader = "datasets", self._first.grader
        self.episodes = [episode for task in self.datasets.values() for episode in task.episodes]
        self.files = list(dict.fromkeys(path for task in self.datasets.values() for path in task.files))
        for name, task in self.datasets.items():
            task.name, task.files = name, list(dict.fromkeys([*task.files, *self.files]))
        searched = [part for part in config.datasets if not part.transfer]
        rules = f"{_RULES} {_TRANSFER}" if len(searched) < len(config.datasets) else _RULES
        listed = "\n".join(f"- {part.name}" + f": {part.description}" * bool(part.description) for part in searched)
        self.description = f"{self._first.description}\n\n{rules}\n\n{listed}"

    def labels(self, exposed: Sequence[Episode]) -> list[str]:
        return self._first.labels(exposed)

    def attempt(self, episode: Episode, sandbox: Sandbox) -> Attempt:
        return self._first.attempt(episode, sandbox)

    def forfeit(self, episode: Episode) -> Grade:
        return self._first.forfeit(episode)
