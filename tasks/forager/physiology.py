"""The body: five organs and the blood between them. Nutrients and oxygen are whole numbers, so none is rounded away."""

from dataclasses import dataclass, field
from typing import Literal

Activity = Literal["rest", "stand", "walk", "run"]

HEART_RATE = 2  # beats in a tick of the world; a beat is the body's own tick
DAY = 100  # ticks

ORGANS = ("brain", "heart", "lung", "stomach", "muscle")  # the blood serves them in this order
RATES: dict[Activity, tuple[int, ...]] = {  # what a fresh organ burns in a beat, of nutrients and of oxygen alike
    "rest": (20, 15, 10, 10, 5),
    "stand": (30, 20, 10, 10, 10),
    "walk": (30, 25, 15, 10, 40),
    "run": (30, 35, 25, 10, 140),
}
WEAR: dict[Activity, float] = {"rest": -0.02, "stand": 0.001, "walk": 0.004, "run": 0.012}  # fatigue in a beat
WEAR_SHARES = (0.5, 0.5, 0.5, 0.25, 1.0)
FATIGUE_WEIGHTS = (0.2, 0.15, 0.1, 0.05, 0.5)

RESERVE = 300  # the blood tops each organ up to this
BLOOD = 600  # the stomach and the lung top the blood up to this
BREATH = 200  # oxygen in a beat, for a healthy lung
AT_BIRTH = 7_000  # nutrients in the whole body
SATED = 10_000  # hunger is 0 from here on
STOMACH = 12_000  # what does not fit is spilled


@dataclass
class Store:
    nutrients: int
    oxygen: int


@dataclass
class Organ(Store):
    metabolic_rate: int = 0
    fatigue: float = 0.0
    health: float = 1.0
    stress: float = 0.0


@dataclass
class Ledger:
    """All that has entered or left the body since birth."""

    eaten: int = 0
    spilled: int = 0
    inhaled: int = 0
    given: Store = field(default_factory=lambda: Store(0, 0))
    burned: Store = field(default_factory=lambda: Store(0, 0))


def _unit(value: float) -> float:
    return 0.0 if value < 0 else 1.0 if value > 1 else value


class Body:
    def __init__(self) -> None:
        self.organs = {name: Organ(RESERVE, RESERVE, rate) for name, rate in zip(ORGANS, RATES["rest"], strict=True)}
        self.blood = Store(BLOOD, BLOOD)
        self.organs["stomach"].nutrients += AT_BIRTH - self.nutrients
        self.ledger = Ledger()
        self.bio_timer = 0
        self.frozen = False

    @property
    def nutrients(self) -> int:
        return self.blood.nutrients + sum(organ.nutrients for organ in self.organs.values())

    @property
    def hunger(self) -> float:
        return _unit(1 - self.nutrients / SATED)

    @property
    def fatigue(self) -> float:
        return sum(weight * organ.fatigue for weight, organ in zip(FATIGUE_WEIGHTS, self.organs.values(), strict=True))

    @property
    def exhausted(self) -> bool:
        return self.organs["muscle"].fatigue >= 1

    def add_nutrients(self, amount: int) -> int:
        """A meal. Returns how much of it was more than hunger asked for."""
        stomach = self.organs["stomach"]
        excess = max(0, amount - max(0, SATED - self.nutrients))
        kept = min(amount, STOMACH - stomach.nutrients)
        stomach.nutrients += kept
        stomach.stress = _unit(stomach.stress + 2 * excess / SATED)
        self.ledger.eaten += amount
        self.ledger.spilled += amount - kept
        return excess

    def feed(self, nutrients: int, oxygen: int) -> None:
        """From outside, straight into the blood. A frozen body thaws once its brain and heart have enough of both."""
        for store in (self.blood, self.ledger.given):
            store.nutrients += nutrients
            store.oxygen += oxygen
        self._deliver()
        self.frozen = self.frozen and self._is_starved()

    def tick(self, activity: Activity) -> None:
        self.bio_timer = (self.bio_timer + 1) % DAY
        for _ in range(HEART_RATE):
            if not self.frozen:
                self._beat(activity)

    def _beat(self, activity: Activity) -> None:
        for organ, rate in zip(self.organs.values(), RATES[activity], strict=True):
            organ.metabolic_rate = round(rate * (1 + (organ.fatigue + 1 - organ.health) / 2))
        self._take_in()
        self._deliver()
        self.frozen = self._is_starved()
        if not self.frozen:
            for organ, share in zip(self.organs.values(), WEAR_SHARES, strict=True):
                self._burn(organ, WEAR[activity] * share)

    def _take_in(self) -> None:
        lung, stomach, blood = self.organs["lung"], self.organs["stomach"], self.blood
        breath = min(round(BREATH * (1 + lung.health) / 2), RESERVE + BLOOD - lung.oxygen)
        absorbed = max(0, min(lung.oxygen + breath - RESERVE, BLOOD - blood.oxygen))
        digested = max(0, min(stomach.nutrients - RESERVE, BLOOD - blood.nutrients))
        self.ledger.inhaled += breath
        lung.oxygen += breath - absorbed
        blood.oxygen += absorbed
        stomach.nutrients -= digested
        blood.nutrients += digested

    def _deliver(self) -> None:
        blood = self.blood
        for organ in self.organs.values():
            nutrients = max(0, min(blood.nutrients, RESERVE - organ.nutrients))
            oxygen = max(0, min(blood.oxygen, RESERVE - organ.oxygen))
            blood.nutrients -= nutrients
            organ.nutrients += nutrients
            blood.oxygen -= oxygen
            organ.oxygen += oxygen

    def _is_starved(self) -> bool:
        vital = (self.organs["brain"], self.organs["heart"])
        return any(min(organ.nutrients, organ.oxygen) < organ.metabolic_rate for organ in vital)

    def _burn(self, organ: Organ, wear: float) -> None:
        """Going short brings stress; stress tires an organ, and harms it if it lasts."""
        burned = min(organ.metabolic_rate, organ.nutrients, organ.oxygen)
        organ.nutrients -= burned
        organ.oxygen -= burned
        self.ledger.burned.nutrients += burned
        self.ledger.burned.oxygen += burned
        organ.stress = _unit(0.95 * organ.stress + 0.2 * (1 - burned / organ.metabolic_rate))
        organ.fatigue = _unit(organ.fatigue + wear + 0.01 * organ.stress)
        organ.health = _unit(organ.health + (-0.01 if organ.stress > 0.5 else 0.002))
