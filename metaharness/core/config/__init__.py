"""The project file, metaharness.toml, as strict models: one for each of its tables."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationError, model_validator

from metaharness.core import amounts
from metaharness.core.config.model import ModelConfig as ModelConfig
from metaharness.core.config.model import Price as Price
from metaharness.core.config.proposer import ProposerConfig as ProposerConfig
from metaharness.core.config.sandbox import SandboxConfig as SandboxConfig
from metaharness.core.config.section import Command, Count, Dollars, Patterns, Seconds
from metaharness.core.config.section import Section as Section
from metaharness.core.config.section import plain_message as plain_message
from metaharness.core.config.task import DatasetConfig as DatasetConfig
from metaharness.core.config.task import Sizes as Sizes
from metaharness.core.config.task import TaskConfig as TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.names import FILE_NAME as FILE_NAME
from metaharness.core.records import Rule

DEFAULT_CANDIDATES = 20
MEASURES = {"score": "max", "tokens": "min", "usd": "min", "seconds": "min"}


def _folders(value: object) -> object:
    """Checked here, as a union's own errors would speak of one of its forms only."""
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError('should be a folder in quotes, or several as ["first", "second"]')
    if len({Path(str(name)) for name in names}) < len(names):
        raise ValueError("names a folder twice")
    return value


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
    models: list[SerializeAsAny[ModelConfig]] = []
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
    task: SerializeAsAny[TaskConfig]
    harness: HarnessConfig = HarnessConfig()
    model: SerializeAsAny[ModelConfig] | None = None
    proposer: SerializeAsAny[ProposerConfig] = Field(default_factory=ProposerConfig.parse)
    sandbox: SerializeAsAny[SandboxConfig] = Field(default_factory=SandboxConfig.parse)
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
