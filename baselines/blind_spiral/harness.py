"""The palimpsest's score without perception: a fixed spiral from the start, trying to grow on the first nine cells."""

from collections.abc import Iterator
from itertools import count
from typing import Any


def turns() -> Iterator[int]:
    for side in count(1):
        yield from [1, *[0] * (side - 1)] * 2


class Harness:
    def __init__(self, ctx: Any) -> None:
        pass

    def run(self, episode: Any) -> None:
        for cell, turn in enumerate(turns()):
            growing = [{"do": "grow", "bud": bud} for bud in (0, 1, 0, 1) if cell < 9]
            for action in (*growing, {"do": "rest"}, {"do": "step", "turn": turn}):
                if not episode.world.call("act", action=action):
                    return
