"""What the forager is told. Nothing here goes beyond its sight and its own body."""

from typing import Any

from meadow import LIFE, SIGHT_BY_DAY, WIDTH, Food, Meadow
from physiology import HEART_RATE

Json = dict[str, Any]


def _item(food: Food, meadow: Meadow) -> Json:
    return {"id": food.id, "name": food.name, "nutrients": food.nutrients, "fresh_for": food.expires - meadow.tick}


def sight(meadow: Meadow) -> Json:
    items = [{"kind": "food", **_item(food, meadow), "dx": food.x - meadow.x, "dy": 0} for food in meadow.in_sight()]
    items += [{"kind": "wall", "dx": x - meadow.x, "dy": 0} for x in (-1, WIDTH) if meadow.sees(x)]
    return {"looking_at": "right" if meadow.facing > 0 else "left", "vision_range": meadow.vision, "items": items}


def text_map(meadow: Meadow) -> str:
    """The forager is in the middle column, and sees less far the higher it looks."""
    things = {food.x: "F" for food in meadow.ground} | {-1: "W", WIDTH: "W", meadow.x: "S"}

    def glyph(x: int, height: int) -> str:
        seen = meadow.sees(x) and -1 <= x <= WIDTH and (x - meadow.x) ** 2 + (2 * height) ** 2 <= meadow.vision**2
        if height == 0 and x == meadow.x:
            return "S"
        return things.get(x, " ") if seen and height == 0 else " " if seen else "#"

    columns = range(meadow.x - SIGHT_BY_DAY - 1, meadow.x + SIGHT_BY_DAY + 2)
    rows = ["".join(glyph(x, height) for x in columns) for height in (4, 3, 2, 1, 0)]
    return "\n".join([*rows, "".join("#" if above == "#" else "G" for above in rows[-1])])


def senses(meadow: Meadow) -> Json:
    body = meadow.body
    return {
        "ticks_left": LIFE - meadow.tick,
        "bio_timer": body.bio_timer,
        "night": meadow.is_night,
        "frozen": body.frozen,
        "hunger": round(body.hunger, 2),
        "fatigue": round(body.fatigue, 2),
        "holding": [_item(food, meadow) for food in meadow.held],
        "sight": sight(meadow),
    }


def organs(meadow: Meadow) -> Json:
    body = meadow.body
    stores = {**body.organs, "blood": body.blood}
    shown = {name: {key: round(value, 2) for key, value in vars(store).items()} for name, store in stores.items()}
    return {**shown, "heart_rate": HEART_RATE, "bio_timer": body.bio_timer}
