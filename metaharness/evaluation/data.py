"""A task's episodes, divided into splits, and the facts that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from metaharness.archive.store import Archive
from metaharness.core.config import FILE_NAME, Config
from metaharness.core.errors import UserError
from metaharness.core.events import Listener
from metaharness.core.records import Json, Scale, Split, digest
from metaharness.core.records.scale import MEAN, PassRate
from metaharness.evaluation.audit.seal import SealCheck
from metaharness.evaluation.splitting import splits_of
from metaharness.tasks.base import Attachment, Task, attachments_of
from metaharness.tasks.corpus import clean_corpus
from metaharness.tasks.splits import Item, Splits

Run = tuple[Item, int]  # an episode and the number of a trial

ONLY_DATASET = ""  # the name of the dataset in a task that has just one


@dataclass(frozen=True)
class TaskData:
    """A task and its splits. Each episode is run `trials` times, and `combine` says how those are combined."""

    task: Task
    splits: Splits
    trials: int = 1
    combine: str = MEAN

    @classmethod
    def load(cls, task: Task, config: Config, archive: Archive, emit: Listener = lambda event: None) -> "TaskData":
        """Split the task's episodes, keeping to the placements that the archive has. This writes nothing."""
        _check_a_trial_can_pass(config.search.combine, task.scale)
        splits = splits_of(task, config.task, archive, emit=emit)
        return cls(task, splits, config.search.trials, config.search.combine)

    @property
    def scale(self) -> Scale:
        """The task's scale, with the way in which trials are combined."""
        return self.task.scale.with_pass_rate(PassRate.named(self.combine, self.trials))

    def runs(self, split: Split) -> list[Run]:
        """Return the runs of a split. Every episode has its first trial before any has a second."""
        return [(item, trial) for trial in range(self.trials) for item in self.splits.items[split]]

    @property
    def has_several_datasets(self) -> bool:
        return bool(self.splits.parts)

    @cached_property
    def datasets(self) -> dict[str, "TaskData"]:
        """The data of each dataset that is searched on, by name."""
        if not self.has_several_datasets:
            return {ONLY_DATASET: self}
        return {
            name: replace(self, task=self.task.datasets[name], splits=splits)
            for name, splits in self.splits.parts.items()
        }

    def holding_back(self, train_items: Sequence[Item]) -> "TaskData":
        """Return the data in which these train episodes, and the rest of their groups, count as search episodes.

        A harness then gets them neither as examples, nor to learn from, nor in the corpus.
        """
        units = {item.unit for item in train_items}
        return replace(self, splits=_moved_to_search(self.splits, units))

    def dataset_of(self, item: Item) -> str:
        """Return the key in `datasets` of the dataset that an episode belongs to."""
        return item.dataset if self.has_several_datasets else ONLY_DATASET

    @cached_property
    def labels(self) -> list[str]:
        """The labels that a harness is given. None of them comes from a sealed split."""
        visible = self.splits.items["train"] + self.splits.items["search"]
        return self.task.labels([item.episode for item in visible])

    @property
    def dataset_labels(self) -> dict[str, list[str]]:
        """The labels of each dataset. This is empty unless the task has several datasets."""
        return {name: dataset.labels for name, dataset in self.datasets.items() if name != ONLY_DATASET}

    @cached_property
    def train_examples(self) -> list[dict[str, Json]]:
        """The train split as a harness sees it in `ctx.train`."""
        if not self.has_several_datasets:
            episodes = [item.episode for item in self.splits.items["train"]]
            examples = [{"input": episode.input, "target": episode.target} for episode in episodes]
            if self.train_files:
                for example, episode in zip(examples, episodes, strict=True):
                    example["files"] = [attachment.name for attachment in attachments_of(episode)]
            return examples
        examples = []
        for name, dataset in self.datasets.items():
            examples += [example | {"dataset": name} for example in dataset.train_examples]
        return examples

    @cached_property
    def train_files(self) -> dict[str, Attachment]:
        """The attachments of the train examples, by name."""
        return {file.name: file for item in self.splits.items["train"] for file in attachments_of(item.episode)}

    @cached_property
    def corpus(self) -> list[dict[str, Json]]:
        """The task's reference corpus, without the entries that would give an episode away."""
        return [{"input": entry.input, "target": entry.target} for entry in clean_corpus(self.task, self.splits)]

    @property
    def heldout_digest(self) -> str:
        """A hash of the held-out runs. It changes whenever those episodes or the number of trials do."""
        return digest([(item.id, trial) for item, trial in self.runs("heldout")])

    @property
    def heldout_marks(self) -> set[str]:
        """The hashes by which the held-out episodes can be recognised, even after an edit."""
        return {mark for item in self.splits.items["heldout"] for mark in item.marks}

    @cached_property
    def seal_check(self) -> SealCheck:
        """The check that no sealed episode is quoted where a proposer can read it."""
        return SealCheck(self.task, self.splits)


def _moved_to_search(splits: Splits, units: set[str]) -> Splits:
    items = {split: list(members) for split, members in splits.items.items()}
    items["train"] = []
    for item in splits.items["train"]:
        items["search" if item.unit in units else "train"].append(item)
    parts = {name: _moved_to_search(part, units) for name, part in splits.parts.items()}
    return replace(splits, items=items, parts=parts)


def _check_a_trial_can_pass(combine: str, scale: Scale) -> None:
    """Raise UserError if a pass rate is asked for, and the task's scores cannot tell a pass from a failure."""
    if combine == MEAN:
        return
    rule = f'combine = "{combine}" counts the trials that get the best score'
    if scale.best is None:
        fix = 'Give `score_range` under [task] a finite best score, or use combine = "mean".'
        raise UserError(f"{rule}, and `score_range` has none", fix, where=FILE_NAME)
    if scale.is_pass(scale.failure):
        fix = 'Make `failure_score` under [task] worse, or use combine = "mean".'
        raise UserError(f"{rule}, and an episode with no answer gets that score", fix, where=FILE_NAME)
