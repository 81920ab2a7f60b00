"""The state machine's programs. Each pursues one goal, tick by tick, until it is reached, fails or times out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Steps = Iterator[tuple[str, dict[str, Any]]]


class FailedError(Exception):
    pass


@dataclass
class Outcome:
    success: bool
    log: list[str]


class Goals:
    """A program yields one action at a time, and reads what came of it in `now`."""

    def __init__(self, world: Any) -> None:
        self.world = world
        self.now: dict[str, Any] = world.call("sense")

    @property
    def is_active(self) -> bool:
        return bool(self.now["ticks_left"]) and not self.now["frozen"]

    @property
    def foods(self) -> list[dict[str, Any]]:
        return [item for item in self.now["sight"]["items"] if item["kind"] == "food"]

    def act(self, name: str, **arguments: Any) -> None:
        self.now = self.world.call(name, **arguments)

    def pursue(self, goal: str, argument: Any, timeout: int) -> Outcome:
        programs = {"gather": self._gather, "eat": self._eat, "explore": self._explore, "rest": self._rest}
        log: list[str] = []
        try:
            if goal not in programs:
                raise FailedError(f"there is no tool {goal}")
            for name, arguments in programs[goal](argument):
                if not self.is_active:
                    raise FailedError("frozen" if self.now["frozen"] else "no ticks left")
                if len(log) == timeout:
                    raise FailedError(f"timeout after {timeout} ticks")
                self.act(name, **arguments)
                if not self.now["ok"]:
                    raise FailedError(self.now["result"])
                log.append(self.now["result"])
        except FailedError as failure:
            return Outcome(False, [*log, str(failure)])
        return Outcome(True, log)

    def _gather(self, id: Any) -> Steps:
        if id is None and self.foods:  # a map shows no ids
            id = self.foods[0]["id"]
        while food := next((food for food in self.foods if food["id"] == id), None):
            if abs(food["dx"]) <= 1:
                yield "grab", {"id": id}
                return
            yield "walk", {"direction": "right" if food["dx"] > 0 else "left"}
        raise FailedError("frozen" if self.now["frozen"] else f"{id or 'food'} is not in sight")

    def _eat(self, id: Any) -> Steps:
        yield "eat", {"id": None if id is None else str(id)}

    def _explore(self, direction: Any) -> Steps:
        if direction not in (None, "left", "right"):
            raise FailedError("the direction must be left or right")
        direction = direction or self.now["sight"]["looking_at"]
        known = {food["id"] for food in self.foods}
        while all(food["id"] in known for food in self.foods):
            yield "walk", {"direction": direction}

    def _rest(self, ticks: Any) -> Steps:
        count = "5" if ticks is None else str(ticks)
        if not (count.isdecimal() and len(count) < 4 and int(count)):
            raise FailedError("ticks must be a whole number from 1 to 999")
        for _ in range(int(count)):
            yield "rest", {}
