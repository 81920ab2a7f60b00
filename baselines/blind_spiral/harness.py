"""The palimpsest's score without perception: the best fixed route that evals/palimpsest_blind.py finds.

It eats the cell where it starts, and then walks a spiral and rests on each cell. No route gained by digging or growing.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

FIRST_RESTS = 5
RESTS = 8


def turns() -> Iterator[int]:
    for side in count(1):
        yield from [1, *[0] * (side - 1)] * 2


def route() -> Iterator[dict[str, Any]]:
    yield from [{"do": "rest"}] * FIRST_RESTS
    for turn in turns():
        yield {"do": "step", "turn": turn}
        yield from [{"do": "rest"}] * RESTS


class Harness:
    def __init__(self, ctx: Any) -> None:
        pass

    def run(self, episode: Any) -> None:
        for action in route():
            if not episode.world.call("act", action=action):
                return
