"""A world's physics: those of world.toml for an open-ended run, and fixed ones for scored episodes."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

PAGE = 4096  # a file takes whole pages of the disk


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Prices(_Section):
    capacity: int = Field(default=1000, ge=1)
    income: int = Field(default=5, ge=0)
    command: int = Field(default=10, ge=0)
    rent: int = Field(default=1, ge=0)


class Conditions(_Section):
    image: str | None = None
    root: bool = False
    network: bool = False
    disk: int | str = "1MB"
    memory: int | str = "256MB"
    cpus: float = 1.0
    seconds: float = Field(default=10.0, gt=0)
    reserve: Prices | None = None


SCORED = Conditions(disk=PAGE)


def read_conditions(path: Path) -> Conditions:
    try:
        return Conditions.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{path.name}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def pages(files: dict[str, bytes]) -> int:
    return sum(-(-len(data) // PAGE) for data in files.values())


@dataclass
class Reserve:
    """Running out ends nothing: income goes on, and commands are run again once they can be paid for."""

    prices: Prices
    level: int
    gained: int = 0
    spent: int = 0

    def pay_for_command(self) -> bool:
        if self.level < self.prices.command:
            return False
        self._spend(self.prices.command)
        return True

    def end_tick(self, pages_held: int) -> None:
        """Rent leaves the price of one command, or a full disk could never be cleared."""
        self._spend(min(self.prices.rent * pages_held, max(0, self.level - self.prices.command)))
        income = max(0, min(self.prices.income, self.prices.capacity - self.level))
        self.level += income
        self.gained += income

    def _spend(self, amount: int) -> None:
        self.level -= amount
        self.spent += amount
