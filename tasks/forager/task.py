"""Keep a forager fed for three days of 100 ticks, without overeating.

It lives on flat ground, 120 cells between two walls. Food sprouts at random by day, and rots 60 to 100 ticks later,
even if carried. The forager sees 10 cells ahead, 3 at night (from `bio_timer` 70), and 1 behind. It has two hands.

Hunger runs from 0 to 1, and 1,000 nutrients lower it by 0.1. A tick of rest raises it by 0.012, walking by twice that
and running by four times; fatigue adds up to half again. With its muscle worn out it cannot move until it has rested.
Near hunger 1 it freezes: it can do nothing until a keeper feeds it a little at the next dawn.

The score is the share of ticks in which it is not frozen, less 0.1 for each 10,000 nutrients eaten beyond hunger 0.
If the harness returns early, the forager rests for the remaining ticks. The answer is ignored.

Each action that takes time returns what `sense()` does, with `ok` and `result` to say how it went.
"""

from typing import Any

import perception
from meadow import HANDS, LIFE, REACH, Food, Meadow
from perception import Json
from physiology import Activity
from scenery import Film

from metaharness import Episode

INPUT = "Stay fed, and do not overeat."
GLUTTONY = 100_000  # overeaten nutrients that would cost the whole score


def _facing(direction: object) -> int:
    if direction not in ("left", "right"):
        raise ValueError('direction must be "left" or "right"')
    return 1 if direction == "right" else -1


def _chosen(foods: list[Food], id: object) -> Food | None:
    if not isinstance(id, str | None):
        raise ValueError('id must be text, such as "apple-1"')
    return next((food for food in foods if id in (None, food.id)), None)


class World:
    """The public methods are all that a harness can call. Feeding from outside is not among them."""

    def __init__(self, episode: Episode) -> None:
        self.meadow = Meadow(episode.target)
        self.film = Film(self.meadow)

    def sense(self) -> Json:
        """Takes no time. Gives `ticks_left`, `bio_timer`, `night`, `frozen`, `hunger`, `fatigue`, `holding`, `sight`.

        A food has `id`, `name`, `nutrients` and `fresh_for`; in sight, it also has `kind`, `dx` and `dy`.
        """
        return perception.senses(self.meadow)

    def look(self, form: str = "json") -> Json | str:
        """Takes no time. As "json": `looking_at`, `vision_range` and `items`: foods, nearest first, and walls.

        As "map": text in which S is the forager, F food, G ground, W a wall and # unseen.
        """
        if form not in ("json", "map"):
            raise ValueError('form must be "json" or "map"')
        return perception.sight(self.meadow) if form == "json" else perception.text_map(self.meadow)

    def body(self) -> Json:
        """Takes no time. Each organ's nutrients, oxygen, metabolic rate, fatigue, health and stress, and the blood."""
        return perception.organs(self.meadow)

    def walk(self, direction: str) -> Json:
        """One cell "left" or "right", in one tick."""
        return self._move(direction, "walk", 1)

    def run(self, direction: str) -> Json:
        """Two cells in one tick. It burns oxygen faster than the lung takes it in."""
        return self._move(direction, "run", 2)

    def turn(self) -> Json:
        """Face the other way, in one tick."""
        if self._is_frozen():
            return self._fail("frozen")
        self.meadow.facing *= -1
        return self._spend("stand", "turned round")

    def grab(self, id: str | None = None) -> Json:
        """Pick up that food, or else the nearest, from at most one cell away. One tick."""
        meadow = self.meadow
        food = _chosen([food for food in meadow.in_sight() if abs(food.x - meadow.x) <= REACH], id)
        if self._is_frozen():
            return self._fail("frozen")
        if food is None or len(meadow.held) == HANDS:
            return self._fail("no such food within reach" if food is None else "both hands are full")
        meadow.grab(food)
        return self._spend("stand", f"grabbed {food.id}")

    def eat(self, id: str | None = None) -> Json:
        """Eat that food from its hands, or else the one held longest. One tick."""
        food = _chosen(self.meadow.held, id)
        if self._is_frozen():
            return self._fail("frozen")
        if food is None:
            return self._fail("no such food in hand")
        self.meadow.eat(food)
        return self._spend("stand", f"ate {food.id}")

    def rest(self, ticks: int = 1) -> Json:
        """Rest for so many ticks, which lowers fatigue. Frozen, this is how to wait."""
        if type(ticks) is not int or ticks < 1:
            raise ValueError("ticks must be a whole number, 1 or more")
        self._check_time()
        _idle(self, ticks)
        return {"ok": True, "result": "rested", **self.sense()}

    def _check_time(self) -> None:
        if self.meadow.tick == LIFE:
            raise ValueError("the episode is over: there are no ticks left")

    def _is_frozen(self) -> bool:
        self._check_time()
        return self.meadow.body.frozen

    def _move(self, direction: str, gait: Activity, cells: int) -> Json:
        facing = _facing(direction)
        if self._is_frozen():
            return self._fail("frozen")
        if self.meadow.body.exhausted:
            return self._fail("too tired to move")
        if not self.meadow.move(facing, cells):
            return self._fail("a wall is in the way")
        return self._spend(gait, f"{'walked' if gait == 'walk' else 'ran'} {direction}")

    def _fail(self, why: str) -> Json:
        return self._spend("stand", why) | {"ok": False}

    def _spend(self, activity: Activity, result: str) -> Json:
        self.meadow.advance(activity)
        self.film.shoot(activity, result)
        return {"ok": True, "result": result, **self.sense()}


def _idle(world: World, ticks: int) -> None:
    for _ in range(min(ticks, LIFE - world.meadow.tick)):
        world.meadow.advance("rest")
        world.film.shoot("rest", "rested")


def grade(episode: Episode, answer: Any, world: World) -> Json:
    _idle(world, LIFE)
    meadow = world.meadow
    survival = 1 - meadow.frozen_ticks / LIFE
    return {
        "score": max(0.0, survival - meadow.overeaten / GLUTTONY),
        "survival": survival,
        "overeaten": meadow.overeaten,
        "meals": meadow.meals,
        "rescues": meadow.rescues,
        "playback": world.film.playback,
    }
