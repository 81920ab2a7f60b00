from pathlib import Path
from typing import Any

from typing_extensions import deprecated

from metaharness.core.config import BudgetConfig
from metaharness.core.records import Candidate
from metaharness.project import search
from metaharness.project.files import ProjectFiles
from metaharness.tasks.base import Task


@deprecated("use metaharness.Project, or metaharness.project.files.ProjectFiles", category=None)
class Project(ProjectFiles):
    def limits(self, **flags: str | None) -> BudgetConfig:
        return self.config.budget.overridden(flags)

    def search(self, limits: BudgetConfig, *, heldout: bool = True) -> None:
        search.search(self, limits, heldout=heldout)

    def submit(self, folder: Path, name: str | None, parents: list[str], hypothesis: str | None) -> Candidate:
        return search.submit(self, folder, name, parents, hypothesis)

    def workspace(self, folder: Path) -> None:
        search.workspace(self, folder)

    def setting(self, task: Task, limits: BudgetConfig) -> Any:
        from metaharness.evaluation.bench import Setting
        from metaharness.models.budget import Budget

        archive = self.archive()
        return Setting(self.config, task, self.task_data(task, archive).splits, archive, Budget(limits, archive))
