# DEPRECATED: use TaskData, Runtime and Evaluator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.events import Listener
from metaharness.core.records import Json, Split, Study
from metaharness.evaluation.audit.auditor import Auditor
from metaharness.evaluation.audit.seal import SealCheck
from metaharness.evaluation.data import Run, TaskData
from metaharness.evaluation.evaluator import Evaluator
from metaharness.evaluation.runtime import EpisodeSlots, Runtime
from metaharness.evaluation.study import define_study
from metaharness.evaluation.study_opening import open_study
from metaharness.models.budget import Budget
from metaharness.models.gateway import Gateway
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Task
from metaharness.tasks.splits import Splits


@dataclass(frozen=True)
class Setting:
    config: Config
    task: Task
    splits: Splits
    archive: Archive
    budget: Budget

    @cached_property
    def data(self) -> TaskData:
        return TaskData(self.task, self.splits, self.config.search.trials)

    def runs(self, split: Split) -> list[Run]:
        return self.data.runs(split)

    @property
    def heldout_runs(self) -> str:
        return self.data.heldout_digest

    @cached_property
    def parts(self) -> dict[str, Self]:
        found = self.splits.parts.items()
        return {name: replace(self, task=self.task.datasets[name], splits=part) for name, part in found} or {"": self}

    @property
    def corpus(self) -> list[dict[str, Json]]:
        return self.data.corpus

    @property
    def labels(self) -> list[str]:
        return self.data.labels

    @property
    def seal_check(self) -> SealCheck:
        return self.data.seal_check

    @cached_property
    def auditor(self) -> Auditor:
        return Auditor(self.config, self.task, self.splits, self.labels, self.archive)


@dataclass(frozen=True)
class Bench(Setting):
    sandbox: Sandbox
    gateway: Gateway | None
    emit: Listener
    judge: Gateway | None = None
    links: dict[str, dict[str, str]] = field(default_factory=dict)
    slots: EpisodeSlots = field(default_factory=EpisodeSlots)

    @classmethod
    def of(cls, evaluator: Evaluator) -> "Bench":
        data, runtime = evaluator.data, evaluator.runtime
        search = runtime.config.search.model_copy(update={"trials": data.trials})
        config = runtime.config.model_copy(update={"search": search})
        bench = cls(
            config,
            data.task,
            data.splits,
            evaluator.archive,
            runtime.budget,
            runtime.sandbox,
            runtime.gateway,
            runtime.emit,
            runtime.judge,
            {},
            runtime.slots,
        )
        bench.__dict__["data"] = data
        return bench

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime(self.config, self.sandbox, self.budget, self.emit, self.gateway, self.judge, self.slots)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.data, self.runtime, self.archive)

    def study(self) -> Study:
        return define_study(self.data, self.runtime, self.archive)

    def enter_study(self) -> None:
        open_study(self.evaluator)
