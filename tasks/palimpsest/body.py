"""The body's stores, and the senses that it can grow."""

from dataclasses import dataclass, field

from region import FULL, Place

BIRTH_ENERGY = 400
BIRTH_SENSES = ("interoception", "contact")
# Each bud grows its senses in this order, at these prices.
BUDS = (
    {"chemotactile": 40, "plume": 60, "spectral": 80, "seam_coherence": 160},
    {"proprioception": 20, "tomography": 40},
)
LAYER_SENSES = ("contact", "plume", "tomography", "spectral", "seam_coherence")  # what completes L0 to L4
HEADINGS = ((0, -1), (1, 0), (0, 1), (-1, 0))


@dataclass
class Body:
    place: Place
    heading: int
    energy: int = BIRTH_ENERGY
    hydration: int = FULL
    integrity: int = FULL
    effort: int = 0  # this, `turn` and `stepped` are of the last action
    turn: int = 0
    stepped: bool = False
    senses: list[str] = field(default_factory=lambda: list(BIRTH_SENSES))

    def failure(self) -> str | None:
        stores = {"energy": self.energy, "hydration": self.hydration, "integrity": self.integrity}
        return next((name for name, amount in stores.items() if amount <= 0), None)

    def facing(self, turn: int = 0) -> Place:
        return HEADINGS[(self.heading + turn) % 4]

    def grow(self, bud: int) -> str | None:
        """Only energy above what it was born with can be spent on a sense, so each one is foraged for."""
        sense = next((sense for sense in BUDS[bud] if sense not in self.senses), None)
        if sense is None or self.energy - BUDS[bud][sense] < BIRTH_ENERGY:
            return None
        self.energy -= BUDS[bud][sense]
        self.senses.append(sense)
        return sense

    def built(self) -> int:
        """The energy that is in its grown senses."""
        return sum(price for bud in BUDS for sense, price in bud.items() if sense in self.senses)
