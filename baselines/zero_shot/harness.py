"""Asks the model once, with the labels and no examples."""

from typing import Any

from asking import Asker, text_of


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.asker = Asker(ctx)

    def run(self, episode: Any) -> str:
        return self.asker.read(self.asker.ask(text_of(episode.input)))
