"""The tables of the project file that name no kind: [search], [promotion], [controls] and [budget]."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationError, model_validator

from metaharness.core import amounts
from metaharness.core.config.model import ModelConfig
from metaharness.core.config.section import Count, Dollars, Seconds, Section, plain_message
from metaharness.core.errors import UserError
from metaharness.core.records import Rule
from metaharness.core.records.scale import MEAN, PassRate

DEFAULT_CANDIDATES = 20  # The limit of a search that is given no other.
MEASURES = {"score": "max", "tokens": "min", "usd": "min", "seconds": "min"}  # The built-in objectives' directions.


def _read_share(value: object) -> float:
    """Read a number from 0 to 1, or a percentage."""
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?%", value):
        value = float(value.removesuffix("%")) / 100
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError('is not a share such as 0.05 or "5%"')
    return float(value)


def _amount_or_multiple(read_amount: Callable[[object], float]) -> BeforeValidator:
    """Accept an amount, or a multiple of the incumbent's amount such as "1.5x", which stays text."""

    def read(value: object) -> float | str:
        if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?x", value):
            return value
        return float(read_amount(value))

    return BeforeValidator(read)


def _read_combine(value: object) -> str:
    """Read the name of a way to combine an episode's trials."""
    if not isinstance(value, str) or not re.fullmatch(r"mean|pass[@^](k|[1-9][0-9]{0,2})", value):
        raise ValueError('is not "mean", "pass^k" or "pass@k"; k is `trials`, or write a number as in "pass^2"')
    return value


class SearchConfig(Section):
    """[search]: how candidates are evaluated and ranked."""

    concurrency: int = Field(default=16, ge=1, le=1024)
    executor: Literal["local", "ray"] = "local"
    racing: bool = True
    cache: bool = True
    overlap: bool = False
    trim: bool = False
    patience: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0)
    trials: int = Field(default=1, ge=1, le=100)
    combine: Annotated[str, BeforeValidator(_read_combine)] = MEAN
    finalists: int = Field(default=3, ge=1)
    shortlist: int = Field(default=8, ge=1)
    objectives: list[str] = Field(default=["score", "tokens"], min_length=1)

    @model_validator(mode="after")
    def _check_enough_trials(self) -> Self:
        rate = PassRate.named(self.combine, self.trials)
        if rate and rate.k > self.trials:
            raise ValueError(f"{rate.name} needs at least {rate.k} trials of each episode; set trials = {rate.k}")
        return self

    @model_validator(mode="after")
    def _check_objectives_have_directions(self) -> Self:
        for name in self.objectives:
            if name not in MEASURES and not re.fullmatch(r"(min|max):.+", name):
                raise ValueError(
                    f"the objective {name!r} is not one of {', '.join(MEASURES)}; "
                    f'for a metric of your own write "max:{name}" or "min:{name}"'
                )
        return self


class Guards(Section):
    """[promotion.guards]: limits on a candidate's means per episode, above which it is not promoted."""

    usd: Annotated[float | str, _amount_or_multiple(amounts.dollars)] | None = None
    tokens: Annotated[float | str, _amount_or_multiple(amounts.count)] | None = None
    seconds: Annotated[float | str, _amount_or_multiple(amounts.seconds)] | None = None
    error_rate: Annotated[float | str, _amount_or_multiple(_read_share)] | None = None


class PromotionConfig(Section):
    """[promotion]: what a finalist must show on the held-out episodes to be promoted."""

    promote: Literal["auto", "ask"] = "auto"
    margin: Annotated[float, Field(gt=0)] | None = None
    saving: Annotated[float, BeforeValidator(_read_share)] = Rule().saving
    cost: Literal["tokens", "usd", "seconds"] = Rule().cost
    guards: Guards = Guards()
    max_unavailable: Annotated[float, BeforeValidator(_read_share)] = Rule().max_unavailable

    @model_validator(mode="after")
    def _check_margin(self) -> Self:
        if self.margin is None and self.model_fields_set & {"saving", "cost"}:
            raise ValueError("`saving` and `cost` need a `margin`: how much worse a cheaper candidate may score")
        return self

    @property
    def rule(self) -> Rule:
        """These settings as the record that is stored with a look."""
        return Rule.model_validate(self.model_dump(exclude={"promote"}, exclude_none=True))


class ControlsConfig(Section):
    """[controls]: the other conditions under which a promoted candidate is compared with the seed."""

    temperature: float = Field(default=0.7, gt=0, le=2)
    models: list[SerializeAsAny[ModelConfig]] = []
    datasets: list[str] = []


class BudgetConfig(Section):
    """[budget]: limits on the project's totals. A key that is None has no limit."""

    candidates: Count | None = None
    usd: Dollars | None = None
    tokens: Count | None = None
    episodes: Count | None = None
    time: Seconds | None = None

    @property
    def only_usd(self) -> bool:
        """Whether `usd` is the only limit."""
        return list(self.model_dump(exclude_none=True)) == ["usd"]

    def overridden(self, flags: Mapping[str, str | None]) -> "BudgetConfig":
        """Return this budget with the command line's values. With no limit at all, it gets `DEFAULT_CANDIDATES`."""
        limits = self.model_dump(exclude_none=True)
        limits.update({name: text for name, text in flags.items() if text is not None})
        try:
            return BudgetConfig.model_validate(limits or {"candidates": DEFAULT_CANDIDATES})
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(plain_message(first["msg"]), where=f"--{first['loc'][0]}") from None
