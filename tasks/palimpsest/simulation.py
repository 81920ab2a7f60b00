"""The rules of one tick. Energy and water are only ever moved, and the ledger says where to."""

from collections import Counter

from actions import Action
from body import Body
from keyed import draw
from region import FULL, Region, moved

TICKS = 400
UPKEEP, THIRST = 10, 8
EFFORT = {"step": 1, "rest": 0, "grow": 0, "dig": 25, "pulse": 25}
BITE, SIP = 20, 40
LOAD, DIG_LOAD = 150, 300
COLLAPSE_HARM, SURGE_HARM, TOXIN_HARM, HEALING = 250, 75, 30, 1
ROT_EVERY, ROT = 10, 35


class Simulation:
    def __init__(self, seed: str) -> None:
        self._seed = seed
        self.region = Region(seed, 0)
        self.body = Body(self.region.cradle, draw(seed, "heading", 4))
        self.tick = 0
        self.events: list[str] = []  # of the last tick
        self.ledger: Counter[str] = Counter()

    @property
    def over(self) -> bool:
        return self.tick == TICKS or self.body.failure() is not None

    def advance(self, action: Action) -> None:
        body, verb = self.body, action["do"]
        self.events = []
        body.effort, body.turn, body.stepped = EFFORT[verb], action.get("turn", 0), verb == "step"
        if self.region.surging() and verb != "rest":
            self._harm("surge", SURGE_HARM)
        if verb == "step":
            self._step()
        elif verb == "dig":
            self._dig()
        elif verb == "pulse":
            self._pulse()
        elif verb == "grow" and (sense := body.grow(action["bud"])):
            self.events.append(f"grew {sense}")
        self._bear(DIG_LOAD if verb == "dig" else LOAD)
        self._absorb()
        self._metabolise()
        self._age()

    def _harm(self, cause: str, amount: int) -> None:
        self.body.integrity = max(0, self.body.integrity - amount)
        self.ledger[cause] += amount
        self.events.append(f"harmed by {cause}")

    def _step(self) -> None:
        body, left = self.body, self.region.cells[self.body.place]
        left.strain, left.load = left.strain - left.load, 0
        body.heading = (body.heading + body.turn) % 4
        body.place = moved(body.place, *body.facing())
        body.effort += self.region.cells[body.place].stone // 400

    def _dig(self) -> None:
        cell = self.region.cells[self.body.place]
        if cell.humus:
            cell.nutrient, cell.humus = cell.nutrient + cell.humus, 0
            self.events.append("dug up humus")

    def _pulse(self) -> None:
        old = self.region
        if self.body.place == old.seam and old.seam_ready():
            self.region = new = Region(self._seed, old.number + 1)
            self.body.place = new.cradle
            self.ledger.update(food_opened=new.food() - old.food(), water_opened=new.water() - old.water())
            self.events.append("opened the seam")

    def _bear(self, load: int) -> None:
        """Strain builds in hollow ground while a body stays on it. It falls in once that exceeds its support."""
        cell = self.region.cells[self.body.place]
        if cell.cavity:
            added = load * cell.cavity // FULL
            cell.strain, cell.load = cell.strain + added, cell.load + added
            if cell.strain > cell.support:
                cell.humus += cell.nutrient
                cell.nutrient, cell.cavity, cell.strain, cell.load = 0, 0, 0, 0
                self._harm("collapse", COLLAPSE_HARM)

    def _absorb(self) -> None:
        body, cell = self.body, self.region.cells[self.body.place]
        bite, sip = min(BITE, cell.nutrient, FULL - body.energy), min(SIP, cell.solvent, FULL - body.hydration)
        cell.nutrient, body.energy = cell.nutrient - bite, body.energy + bite
        cell.solvent, body.hydration = cell.solvent - sip, body.hydration + sip
        self.ledger["foraged"] += bite
        if cell.toxin:
            self._harm("toxin", TOXIN_HARM * cell.toxin // FULL)

    def _metabolise(self) -> None:
        """Cold and healing cost energy, and heat costs water."""
        body, temperature = self.body, self.region.cells[self.body.place].temperature
        healed = min(HEALING, FULL - body.integrity) if body.integrity else 0
        burnt = min(body.energy, UPKEEP + body.effort + healed + max(0, 500 - temperature) // 150)
        lost = min(body.hydration, THIRST + max(0, temperature - 500) // 50)
        body.energy, body.hydration = body.energy - burnt, body.hydration - lost
        body.integrity += healed
        self.ledger.update(burnt=burnt, evaporated=lost)

    def _age(self) -> None:
        """Nothing grows back, and nutrient that is not buried rots: a region does not last an episode."""
        self.tick += 1
        self.region.age += 1
        if self.region.age % ROT_EVERY == 0:
            for cell in self.region.cells.values():
                if rotted := min(ROT, cell.nutrient):
                    cell.nutrient -= rotted
                    self.ledger["rotted"] += rotted
