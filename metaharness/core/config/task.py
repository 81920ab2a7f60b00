"""The keys under [task] that every kind of task takes."""

import math
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    AllowInfNan,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationError,
    model_validator,
)

from metaharness.core import registry
from metaharness.core.config.model import ModelConfig
from metaharness.core.config.section import (
    Command,
    KindSection,
    Options,
    Patterns,
    Section,
    one_of,
    plain_message,
)
from metaharness.core.records import Split
from metaharness.core.scale import Scale

Share = Annotated[int, Field(ge=0)] | Annotated[float, Field(gt=0, lt=1)]


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


def _tolerance(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d{1,20})?%", value):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise ValueError('is not a distance such as 0.01, or a share of the target such as "1%"')
    return float(value)


_SOURCE_KEYS = {"data", "train", "search", "selection", "heldout"}
_TABLE_KEYS = _SOURCE_KEYS | {"sheet", "input", "target", "group", "id"}
_SCALE_KEYS = {"score_range", "direction", "failure_score"}
_GRADER_OF_KEY = {"pattern": "regex", "tolerance": "numeric", "judge": "judge", "rubric": "judge"}
_KEYS_OF_KIND = {
    "classification": _TABLE_KEYS | {"datasets"},
    "qa": _TABLE_KEYS | {"datasets", "grader", "corpus", *_GRADER_OF_KEY},
    "python": _TABLE_KEYS | _SCALE_KEYS | {"path", "files", "seeds"},
    "command": _TABLE_KEYS | _SCALE_KEYS | {"command", "files", "score", "hidden", "exclude"},
    "harbor": _SOURCE_KEYS | _SCALE_KEYS | {"exclude", "network"},
}
_PLUGIN_KEYS = _TABLE_KEYS | _SCALE_KEYS | {"files", "options"}


class Sizes(Section):
    """Episodes per split, as counts or as shares of the data."""

    train: Share | None = None
    search: Share | None = None
    selection: Share | None = None
    heldout: Share | None = None


class DatasetConfig(Section):
    """What it leaves out, it takes from [task]."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")
    transfer: bool = False
    description: str = ""
    data: str | None = None
    train: str | None = None
    search: str | None = None
    selection: str | None = None
    heldout: str | None = None
    sheet: str | None = None
    input: str | None = None
    target: str | None = None
    group: str | None = None
    id: str | None = None
    sizes: Sizes | None = None


class TaskConfig(KindSection):
    seam: ClassVar[registry.Seam] = "task"

    kind: Annotated[str, one_of("task")]
    description: str = ""
    data: str | None = None
    train: str | None = None
    search: str | None = None
    selection: str | None = None
    heldout: str | None = None
    sheet: str | None = None
    input: str = "input"
    target: str = "target"
    group: str | None = None
    id: str | None = None
    grader: Literal["exact", "contains", "regex", "numeric", "f1", "json", "math", "judge"] = "exact"
    pattern: Annotated[str, Field(min_length=1), AfterValidator(_regex)] | None = None
    tolerance: Annotated[float | str, BeforeValidator(_tolerance)] = 0.0
    judge: SerializeAsAny[ModelConfig] | None = None
    rubric: str = ""
    corpus: str | None = None
    datasets: list[DatasetConfig] = []
    path: str | None = None
    seeds: str | None = None
    files: list[str] = []
    score_range: list[Annotated[float, AllowInfNan()]] = Field(default=[0.0, 1.0], min_length=2, max_length=2)
    direction: Literal["max", "min"] = "max"
    failure_score: float | None = None
    command: Command = []
    score: Literal["auto", "status", "output"] = "auto"
    hidden: Patterns = ["tests/", "solution/", "expected*"]
    exclude: Patterns = []
    network: Literal["none", "tests", "task"] = "none"
    split_seed: int = 0
    sizes: Sizes = Sizes()
    options: Options = {}

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        suitable = _KEYS_OF_KIND.get(self.kind, _PLUGIN_KEYS)
        if stray := self.model_fields_set - suitable - {"kind", "description", "split_seed", "sizes"}:
            raise ValueError(f"`{min(stray)}` does not apply to a {self.kind} task; remove it")
        for key, grader in _GRADER_OF_KEY.items():
            if key in self.model_fields_set and self.grader != grader:
                raise ValueError(f'`{key}` needs grader = "{grader}"')
        if self.grader == "judge" and (self.judge is None or self.judge.allow):
            raise ValueError("a judge needs a [task.judge] section with `provider` and `name`, and takes no `allow`")
        if not self.score_range[0] < self.score_range[1]:
            raise ValueError('`score_range` is [lowest, highest]; if lower is better, add direction = "min"')
        if math.isinf(self.score_range[self.direction == "min"]) != (self.failure_score is not None):
            raise ValueError(
                "`failure_score`, for an episode with no answer, is needed just where no score is the worst"
            )
        if self.failure_score is not None and (outside := self.scale.outside(self.failure_score)):
            raise ValueError(f"`failure_score` is {outside}")
        if self.seeds is not None and (not self.makes_episodes or self.sizes.train):
            raise ValueError("with `seeds` there is no table and no train split, which would show the seeds")
        if self.makes_episodes:
            if stray := self.model_fields_set & _TABLE_KEYS:
                raise ValueError(f"`{min(stray)}` does not apply to a {self.kind} task with no `data`; remove it")
            return self
        if self.datasets:
            return self._datasets_are_whole()
        if self.kind == "command" and not self.command:
            raise ValueError('a command task needs its grader; add command = "sh grade.sh"')
        if self.data and (self.train or self.search or self.selection or self.heldout):
            raise ValueError("give either `data`, or `train`, `search` and `heldout`, but not both")
        if not self.data and not (self.search and self.heldout):
            place = "FOLDER" if self.kind == "harbor" else "FILE"
            raise ValueError(f'no episodes are named; add data = "{place}", or both `search` and `heldout`')
        if not self.data and "sizes" in self.model_fields_set:
            raise ValueError("`sizes` splits one `data` file; remove it")
        return self

    def _datasets_are_whole(self) -> Self:
        if stray := self.model_fields_set & {"corpus", *_SOURCE_KEYS}:
            raise ValueError(f"`{min(stray)}` under [task] does not go with `datasets`; remove it")
        if len({dataset.name.lower() for dataset in self.datasets}) < len(self.datasets):
            raise ValueError("two datasets have the same `name`")
        if all(dataset.transfer for dataset in self.datasets):
            raise ValueError("every dataset is for `transfer`, so there is none to search on")
        for dataset in self.datasets:
            try:
                self.narrowed(dataset)
            except ValidationError as error:
                raise ValueError(f"in the dataset {dataset.name}, {plain_message(error.errors()[0]['msg'])}") from None
        return self

    def narrowed(self, dataset: DatasetConfig) -> "TaskConfig":
        """This task, were that its only dataset."""
        shared = self.model_dump(exclude_unset=True, exclude={"datasets"} if dataset.data else {"datasets", "sizes"})
        own = dataset.model_dump(exclude_unset=True, exclude={"name", "transfer", "description"})
        return TaskConfig.model_validate(shared | own)

    @property
    def makes_episodes(self) -> bool:
        """Whether they come from code. A task file or a plug-in may leave that to a table."""
        is_code = self.kind == "python" or self.kind not in _KEYS_OF_KIND
        return is_code and not self.model_fields_set & _SOURCE_KEYS

    @property
    def scale(self) -> Scale:
        low, high = (end if math.isfinite(end) else None for end in self.score_range)
        failure = self.score_range[self.direction == "min"] if self.failure_score is None else self.failure_score
        return Scale(low=low, high=high, direction=self.direction, failure=failure)

    def sources(self, project: Path) -> dict[Split | None, Path]:
        """The files or folders with the episodes. Those under None are still to be split."""
        named: dict[Split | None, str | None] = {
            None: self.data,
            "train": self.train,
            "search": self.search,
            "selection": self.selection,
            "heldout": self.heldout,
        }
        return {split: project / name for split, name in named.items() if name}
