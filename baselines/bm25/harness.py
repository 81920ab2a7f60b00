"""Asks the model once, with the train examples that BM25 finds most like the input. The closest comes last."""

from typing import Any, Literal

from asking import Asker, text_of
from retrieval import Index

SHOTS: Literal[1, 3, 5, 8, 16, 32] = 5


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.asker = Asker(ctx)
        self.index = Index([example.text for example in self.asker.train])

    def run(self, episode: Any) -> str:
        text = text_of(episode.input)
        similar = [self.asker.train[position] for position in self.index.ranked(text)[:SHOTS]]
        return self.asker.read(self.asker.ask(text, shown=similar))
