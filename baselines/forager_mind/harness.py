"""A state machine that reports what it perceives to the model, and pursues its goals until it says OVER."""

from __future__ import annotations

import json
from collections import deque
from typing import Any, Literal

from goals import Goals
from mind import Mind

PERCEPTION: Literal["json", "map"] = "json"
MEMORY: Literal[0, 3, 12] = 3  # the goals of earlier exchanges that the model is reminded of
TIMEOUT: Literal[6, 12, 24] = 12  # ticks for one goal
TURNS: Literal[2, 4, 8] = 4  # replies in one exchange
PAUSE: Literal[2, 5, 10] = 10  # ticks of rest between exchanges
SHOW_EXAMPLES: bool = True  # only where calls are lines of text

EXAMPLES = [
    ("You are hungry. Food is in sight.", "gather()"),
    ("You are hungry. You hold food.", "eat()"),
    ("You are not hungry. You hold food.", "OVER"),
    ("You are hungry. There is no food.", "explore()"),
]


def situation(goals: Goals) -> str:
    """Ends in plain words, as a small model would only copy out what comes before them."""
    now = goals.now
    hunger = "You are hungry." if now["hunger"] >= 0.3 else "You are not hungry."
    food = "You hold food." if now["holding"] else "Food is in sight." if goals.foods else "There is no food."
    state = {key: now[key] for key in ("hunger", "fatigue", "night")}
    state["holding"] = [item["id"] for item in now["holding"]]
    if PERCEPTION == "map":
        seen = f"S is you, F food, W a wall, # unseen:\n{goals.world.call('look', form='map')}"
        return f"{json.dumps(state)}\n{seen}\n{hunger} {food}"
    state["looking_at"] = now["sight"]["looking_at"]
    state["walls_dx"] = [item["dx"] for item in now["sight"]["items"] if item["kind"] == "wall"]
    state["food"] = [{key: item[key] for key in ("id", "dx", "nutrients")} for item in goals.foods]
    return f"{json.dumps(state)}\n{hunger} {food}"


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx

    def run(self, episode: Any) -> None:
        goals, mind = Goals(episode.world), Mind(self.ctx, EXAMPLES if SHOW_EXAMPLES else [])
        memory: deque[str] = deque(maxlen=MEMORY)
        while goals.now["ticks_left"]:
            if goals.is_active:
                self.ctx.log(exchange_ended=self.exchange(goals, mind, memory))
            if goals.now["ticks_left"]:
                goals.act("rest", ticks=PAUSE)

    def exchange(self, goals: Goals, mind: Mind, memory: deque[str]) -> str:
        """Returns why it ended."""
        mind.begin("\n".join([*memory, situation(goals)]))
        for _ in range(TURNS):
            calls = mind.ask()
            if calls is None:
                return "OVER"
            if not calls:
                return "not understood"
            for call in calls:
                outcome = goals.pursue(call.goal, call.argument, TIMEOUT)
                verdict = "success" if outcome.success else "failure"
                self.ctx.log(goal=call.goal, argument=call.argument, outcome=verdict, log=outcome.log)
                memory.append(", ".join([f"Earlier: {call.goal}: {verdict}", *outcome.log[-1:]]))
                mind.tell("\n".join([verdict, *outcome.log, situation(goals)]), call)
            if not goals.is_active:
                return "frozen" if goals.now["frozen"] else "no ticks left"
        return "out of turns"
