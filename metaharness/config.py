"""metaharness.toml: one strict model per component."""

import math
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    AllowInfNan,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    JsonValue,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticKnownError

from metaharness import amounts, registry
from metaharness.errors import UserError
from metaharness.globs import Globs
from metaharness.names import FILE_NAME as FILE_NAME
from metaharness.records import Evidence, Rule, Split
from metaharness.scale import Scale

DEFAULT_CANDIDATES = 20
MEASURES = {"score": "max", "tokens": "min", "usd": "min", "seconds": "min"}

Count = Annotated[int, BeforeValidator(amounts.count)]
Dollars = Annotated[float, BeforeValidator(amounts.dollars)]
Seconds = Annotated[float, BeforeValidator(amounts.seconds), Field(gt=0)]
Size = Annotated[int, BeforeValidator(amounts.size)]
Share = Annotated[int, Field(ge=0)] | Annotated[float, Field(gt=0, lt=1)]


def _command(value: object) -> object:
    """A command is a list of words, or a line for the shell."""
    if isinstance(value, str):
        try:
            return ["sh", "-c", value] if shlex.split(value) else []
        except ValueError as error:
            raise ValueError(f"is not a line that a shell can read: {error}") from None
    return value


def _patterns(patterns: list[str]) -> list[str]:
    Globs(patterns)
    return patterns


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


def _folders(value: object) -> object:
    """Checked here, as a union's own errors would speak of one of its forms only."""
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError('should be a folder in quotes, or several as ["first", "second"]')
    if len({Path(str(name)) for name in names}) < len(names):
        raise ValueError("names a folder twice")
    return value


def _one_of(seam: registry.Seam) -> BeforeValidator:
    """A built-in name, or that of an installed plug-in, which is not yet loaded."""

    def check(name: object) -> object:
        if name in registry.BUILT_IN[seam] or name in (choices := registry.choices(seam)):
            return name
        raise PydanticKnownError("literal_error", {"expected": ", ".join(f"'{choice}'" for choice in choices)})

    return BeforeValidator(check)


def _is_plugin(seam: registry.Seam, name: str, options: dict[str, JsonValue]) -> bool:
    if options and name in registry.BUILT_IN[seam]:
        raise ValueError(f"`options` is for a plug-in, and {name} is built in; remove it")
    return name not in registry.BUILT_IN[seam]


# Left out of a dump when empty, so that the hashes of settings without a plug-in stay what they were.
Options = Annotated[dict[str, JsonValue], Field(exclude_if=lambda options: not options)]
Command = Annotated[list[str], BeforeValidator(_command)]
Patterns = Annotated[list[str], AfterValidator(_patterns)]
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


def _is_url(text: str) -> bool:
    try:
        return HttpUrl(text).host is not None and not re.search(r"\s", text) and "://" in text
    except ValidationError:
        return False


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Price(Section):
    """USD per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(Section):
    provider: Annotated[str, _one_of("model")]
    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    max_tokens: Count = Field(default=16_000, ge=1)
    retries: int = Field(default=6, ge=0, le=20)
    timeout: Seconds = 600.0
    allow: list[Literal["web_search", "code_execution", "remote_mcp"]] = []
    options: Options = {}

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if _is_plugin("model", self.provider, self.options) and self.allow:
            raise ValueError("a plug-in's model has no tools of the provider's to `allow`; remove it")
        if self.provider == "local" and (self.base_url or self.api_key_env):
            raise ValueError('a local model has no server or key; for a server use provider = "openai"')
        if self.base_url and not _is_url(self.base_url):
            raise ValueError("`base_url` is not an address such as http://127.0.0.1:8080/v1")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise ValueError("`api_key_env` is the name of an environment variable, not the key itself")
        return self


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


class TaskConfig(Section):
    kind: Annotated[str, _one_of("task")]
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
    judge: ModelConfig | None = None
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


class Needs(Section):
    """What a harness declares, and as [harness.allow] the most that any may."""

    packages: list[str] = []
    network: bool = False
    secrets: list[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]] = []
    state: bool = False


class HarnessConfig(Section):
    path: Annotated[str | list[str], BeforeValidator(_folders)] = "harness"
    command: Command = []
    placement: Literal["sandbox", "world"] = "sandbox"
    editable: Annotated[Patterns, Field(min_length=1)] | None = None
    exclude: Patterns = []
    allow: Needs = Needs()

    @model_validator(mode="after")
    def _can_be_placed(self) -> Self:
        if self.placement == "world" and (self.allow.network or self.allow.state):
            raise ValueError('with placement = "world" there is no state, and `network` under [task] decides on that')
        if self.placement == "world" and not self.command:
            raise ValueError('placement = "world" needs a `command`; a harness.py acts through episode.world')
        if "command" in self.model_fields_set and not self.command:
            raise ValueError('`command` is empty; write command = ["program", "argument", ...]')
        return self

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path


class ProposerConfig(Section):
    kind: Annotated[str, _one_of("proposer")] = "tuner"
    command: list[str] = []
    files: list[str] = []
    evidence: Evidence = "traces"
    guidance: str = ""
    proposals: int = Field(default=3, ge=1)
    parallel: int = Field(default=1, ge=1, le=64)
    turns: int = Field(default=60, ge=2)
    context: Count = Field(default=100_000, ge=12_000)
    timeout: Seconds = 1800.0
    model: ModelConfig | None = None
    options: Options = {}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        _is_plugin("proposer", self.kind, self.options)
        if self.kind == "command" and not self.command:
            raise ValueError('a command proposer needs command = ["program", "argument", ...]')
        if self.kind != "command" and (self.command or self.files):
            raise ValueError('`command` and `files` need kind = "command"')
        if self.kind == "agent" and self.model is None:
            raise ValueError("an agent proposer needs a [proposer.model] section with `provider` and `name`")
        provider = {"claude-code": "anthropic", "codex": "openai"}.get(self.kind)
        if provider and (self.model is None or self.model.provider != provider):
            raise ValueError(f'{self.kind} needs a [proposer.model] section with provider = "{provider}" and `name`')
        if self.kind == "agent" and self.model and self.model.provider == "local":
            raise ValueError('the local provider has no tool calls; serve the model and use provider = "openai"')
        return self


class SandboxConfig(Section):
    kind: Annotated[str, _one_of("sandbox")] = "auto"
    image: str | None = None
    dockerfile: str | None = None
    packages: list[str] = []
    isolation: Literal["fork", "fresh"] = "fork"
    timeout: Seconds = 60.0
    setup_timeout: Seconds = 600.0
    memory: Size = Field(default=2 * 1024**3, ge=64 * 1024**2)
    disk: Size = Field(default=256 * 1024**2, ge=1024**2)
    processes: int = Field(default=256, ge=4)
    output: Size = Field(default=1024**2, ge=1024, le=16 * 1024**2)
    calls: Count = 200
    tokens: Count = 2_000_000
    options: Options = {}

    @model_validator(mode="after")
    def _one_image(self) -> Self:
        if _is_plugin("sandbox", self.kind, self.options) and self.packages:
            raise ValueError("`packages` cannot be installed in a plug-in's sandbox; see its own `options`")
        if self.image and self.dockerfile:
            raise ValueError("give `image` or `dockerfile`, but not both")
        if (self.image or self.dockerfile) and self.kind not in ("auto", "docker"):
            raise ValueError('`image` and `dockerfile` need kind = "docker"')
        if any(package.startswith("-") for package in self.packages):
            raise ValueError('`packages` takes requirements such as "numpy>=2", not pip options')
        return self


class SearchConfig(Section):
    concurrency: int = Field(default=16, ge=1, le=1024)
    executor: Literal["local", "ray"] = "local"
    racing: bool = True
    cache: bool = True
    overlap: bool = False
    seed: int = Field(default=0, ge=0)
    trials: int = Field(default=1, ge=1, le=100)
    finalists: int = Field(default=3, ge=1)
    shortlist: int = Field(default=8, ge=1)
    objectives: list[str] = Field(default=["score", "tokens"], min_length=1)

    @model_validator(mode="after")
    def _objectives_have_directions(self) -> Self:
        for name in self.objectives:
            if name not in MEASURES and not re.fullmatch(r"(min|max):.+", name):
                raise ValueError(
                    f"the objective {name!r} is not one of {', '.join(MEASURES)}; "
                    f'for a metric of your own write "max:{name}" or "min:{name}"'
                )
        return self


def _guard(amount: Callable[[object], float]) -> BeforeValidator:
    """An amount, or a multiple of the incumbent's such as "1.5x"."""
    return BeforeValidator(lambda v: v if isinstance(v, str) and re.fullmatch(r"\d+(\.\d+)?x", v) else float(amount(v)))


def _rate(value: object) -> float:
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?%", value):
        value = float(value[:-1]) / 100
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError('is not a share such as 0.05 or "5%"')
    return float(value)


class Guards(Section):
    """Means per episode."""

    usd: Annotated[float | str, _guard(amounts.dollars)] | None = None
    tokens: Annotated[float | str, _guard(amounts.count)] | None = None
    seconds: Annotated[float | str, _guard(amounts.seconds)] | None = None
    error_rate: Annotated[float | str, _guard(_rate)] | None = None


class PromotionConfig(Section):
    promote: Literal["auto", "ask"] = "auto"
    margin: Annotated[float, Field(gt=0)] | None = None
    saving: Annotated[float, BeforeValidator(_rate)] = Rule().saving
    cost: Literal["tokens", "usd", "seconds"] = Rule().cost
    guards: Guards = Guards()
    max_unavailable: Annotated[float, BeforeValidator(_rate)] = Rule().max_unavailable

    @model_validator(mode="after")
    def _has_its_margin(self) -> Self:
        if self.margin is None and self.model_fields_set & {"saving", "cost"}:
            raise ValueError("`saving` and `cost` need a `margin`: how much worse a cheaper candidate may score")
        return self

    @property
    def rule(self) -> Rule:
        return Rule.model_validate(self.model_dump(exclude={"promote"}, exclude_none=True))


class ControlsConfig(Section):
    temperature: float = Field(default=0.7, gt=0, le=2)
    models: list[ModelConfig] = []
    datasets: list[str] = []


class BudgetConfig(Section):
    candidates: Count | None = None
    usd: Dollars | None = None
    tokens: Count | None = None
    episodes: Count | None = None
    time: Seconds | None = None

    @property
    def only_usd(self) -> bool:
        return list(self.model_dump(exclude_none=True)) == ["usd"]

    def overridden(self, flags: dict[str, str | None]) -> "BudgetConfig":
        """This budget with the command line's values. It is never without a limit."""
        given = self.model_dump(exclude_none=True) | {name: text for name, text in flags.items() if text is not None}
        try:
            return BudgetConfig.model_validate(given or {"candidates": DEFAULT_CANDIDATES})
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(plain_message(first["msg"]), where=f"--{first['loc'][0]}") from None


class Config(Section):
    task: TaskConfig
    harness: HarnessConfig = HarnessConfig()
    model: ModelConfig | None = None
    proposer: ProposerConfig = ProposerConfig()
    sandbox: SandboxConfig = SandboxConfig()
    search: SearchConfig = SearchConfig()
    promotion: PromotionConfig = PromotionConfig()
    controls: ControlsConfig = ControlsConfig()
    budget: BudgetConfig = BudgetConfig()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        keys = {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", *(model.api_key_env for model in self.models)}
        if handed := keys.intersection(self.harness.allow.secrets):
            raise ValueError(f"{handed.pop()} is a model's key, and no harness may have it; remove it from `secrets`")
        if self.harness.allow.state and self.sandbox.isolation == "fresh":
            raise ValueError('isolation = "fresh" keeps no state; remove one of the two')
        if self.proposer.kind == "tuner" and (self.proposer.parallel > 1 or self.search.overlap):
            raise ValueError("the tuner takes no time, and needs each score first; remove `parallel` and `overlap`")
        if self.controls.datasets and (self.task.makes_episodes or self.task.datasets):
            raise ValueError("`datasets` under [controls] needs a task that reads `data`, and this one does not")
        return self

    @property
    def models(self) -> list[ModelConfig]:
        return [model for model in (self.model, self.proposer.model, self.task.judge, *self.controls.models) if model]

    @property
    def isolated(self) -> bool:
        """Whether each episode has a sandbox of its own. A command task starts one for each grading anyway."""
        stated = "isolation" in self.sandbox.model_fields_set
        return self.sandbox.isolation == "fresh" if stated else self.task.kind == "command"


def plain_message(message: str) -> str:
    return message.removeprefix("Value error, ").replace("Input should", "should", 1)
