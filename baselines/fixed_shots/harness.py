"""Asks the model once, with the same few examples every time, spread over the labels."""

from typing import Any, Literal

from asking import Asker, text_of
from spreading import spread

SHOTS: Literal[4, 8, 16, 32, 64, 128] = 32
TURNS: Literal[0, 2, 4, 8] = 4  # so many of them are turns of the conversation, which shows the form of a reply
DRAW: Literal[0, 1, 2] = 0


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.asker = Asker(ctx)
        self.shots = spread(self.asker.train, DRAW)[:SHOTS]

    def run(self, episode: Any) -> str:
        reply = self.asker.ask(text_of(episode.input), known=self.shots[TURNS:], shown=self.shots[:TURNS])
        return self.asker.read(reply)
