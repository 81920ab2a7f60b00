"""Rules alone, with no model: look for food, approach it, grab it, eat it. The knobs start at their plainest."""

from __future__ import annotations

from typing import Any, Literal

EAT_AT: Literal[0, 15, 30, 50, 70] = 0  # hunger, in per cent, from which it eats what it holds
REST_AT: Literal[15, 30, 60, 100] = 100  # fatigue, in per cent, from which it rests
SMALLEST: Literal[0, 2000, 4000] = 0  # it passes food with fewer nutrients
RUN_TO_FOOD: bool = False
SLEEP_AT_NIGHT: bool = False

HANDS = 2
NAP = 4

Action = tuple[str, dict[str, Any]]


def decide(now: dict[str, Any]) -> Action:
    sight = now["sight"]
    foods = [item for item in sight["items"] if item["kind"] == "food" and item["nutrients"] >= SMALLEST]
    if now["frozen"]:
        return "rest", {"ticks": 100 - now["bio_timer"]}
    if now["holding"] and now["hunger"] * 100 >= EAT_AT:
        return "eat", {"id": min(now["holding"], key=lambda food: food["fresh_for"])["id"]}
    if len(now["holding"]) == HANDS or now.get("result") == "too tired to move":
        return "rest", {"ticks": NAP}
    if foods and abs(foods[0]["dx"]) <= 1:
        return "grab", {"id": foods[0]["id"]}
    if foods:
        gait = "run" if RUN_TO_FOOD and abs(foods[0]["dx"]) > 2 else "walk"
        return gait, {"direction": sight["looking_at"]}
    if now["fatigue"] * 100 >= REST_AT or (SLEEP_AT_NIGHT and now["night"]):
        return "rest", {"ticks": NAP}
    ahead = 1 if sight["looking_at"] == "right" else -1
    if any(item["kind"] == "wall" and item["dx"] * ahead > 0 for item in sight["items"]):
        return "turn", {}
    return "walk", {"direction": sight["looking_at"]}


class Harness:
    def __init__(self, ctx: Any) -> None:
        pass

    def run(self, episode: Any) -> None:
        now = episode.world.call("sense")
        while now["ticks_left"]:
            name, arguments = decide(now)
            now = episode.world.call(name, **arguments)
