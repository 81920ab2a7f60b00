"""The world: flat ground between two walls, food that sprouts and rots, one forager, and a keeper."""

import random
from dataclasses import dataclass

from physiology import DAY, Activity, Body

LIFE = 3 * DAY
DUSK = 70  # the tick of each day at which night falls
WIDTH = 120
SIGHT_BY_DAY, SIGHT_BY_NIGHT = 10, 3
REACH = 1
HANDS = 2

FOODS = {"berry": 1_200, "apple": 2_400, "melon": 4_800}
SPROUTING = 0.35  # the chance of a new food in a tick of daylight
FRESH = (60, 100)  # ticks until it is gone, whether on the ground or carried
FIRST_FOODS = 15
RATION = (2_000, 600)  # nutrients and oxygen that the keeper gives a frozen body at dawn


@dataclass(frozen=True)
class Food:
    id: str
    name: str
    x: int
    expires: int

    @property
    def nutrients(self) -> int:
        return FOODS[self.name]


class Meadow:
    """Only the seed decides what sprouts where and when, so two harnesses meet the same food."""

    def __init__(self, seed: str) -> None:
        self._chance = random.Random(int(seed, 16))
        self.body = Body()
        self.tick = 0
        self.x, self.facing = WIDTH // 2, 1
        self.ground: list[Food] = []
        self.held: list[Food] = []
        self.sprouted: list[Food] = []
        self.rotted = self.meals = self.overeaten = self.frozen_ticks = self.rescues = 0
        for _ in range(FIRST_FOODS):
            self._sprout()

    @property
    def is_night(self) -> bool:
        return self.body.bio_timer >= DUSK

    @property
    def vision(self) -> int:
        return 0 if self.body.frozen else SIGHT_BY_NIGHT if self.is_night else SIGHT_BY_DAY

    def sees(self, x: int) -> bool:
        """Ahead as far as the light allows, and behind as far as it can reach."""
        return not self.body.frozen and -REACH <= (x - self.x) * self.facing <= self.vision

    def in_sight(self) -> list[Food]:
        return sorted((food for food in self.ground if self.sees(food.x)), key=lambda food: abs(food.x - self.x))

    def move(self, facing: int, cells: int) -> bool:
        before, self.facing = self.x, facing
        self.x = max(0, min(WIDTH - 1, self.x + facing * cells))
        return self.x != before

    def grab(self, food: Food) -> None:
        self.ground.remove(food)
        self.held.append(food)

    def eat(self, food: Food) -> None:
        self.held.remove(food)
        self.meals += 1
        self.overeaten += self.body.add_nutrients(food.nutrients)

    def advance(self, activity: Activity) -> None:
        self.tick += 1
        self.body.tick(activity)
        self.frozen_ticks += self.body.frozen
        for foods in (self.ground, self.held):
            self.rotted += sum(food.nutrients for food in foods if food.expires <= self.tick)
            foods[:] = [food for food in foods if food.expires > self.tick]
        if not self.is_night and self._chance.random() < SPROUTING:
            self._sprout()
        if self.body.frozen and self.body.bio_timer == 0 and self.tick < LIFE:
            self.body.feed(*RATION)
            self.rescues += 1

    def _sprout(self) -> None:
        name, x = self._chance.choice(list(FOODS)), self._chance.randrange(WIDTH)
        food = Food(f"{name}-{len(self.sprouted) + 1}", name, x, self.tick + self._chance.randint(*FRESH))
        self.sprouted.append(food)
        self.ground.append(food)
