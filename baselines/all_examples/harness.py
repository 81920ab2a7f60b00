"""Asks the model once, with as many examples as its context holds. They never change, so that they can be cached."""

from typing import Any, Literal

from asking import Asker, text_of, within
from spreading import spread

CHARACTERS: Literal[8_000, 60_000, 500_000, 4_000_000] = 4_000_000  # the most, however large the context is
TURNS: Literal[0, 2, 4, 8] = 4  # so many examples are turns of the conversation, which shows the form of a reply


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.asker = asker = Asker(ctx)
        examples = within(CHARACTERS, spread(asker.train, 0))
        self.shown, self.known = examples[:TURNS], examples[TURNS:]
        texts = sorted((example.text for example in asker.train), key=len) or [""]
        probe = texts[len(texts) * 99 // 100] + " x" * 100  # a long input, and room to reply
        # From above, since a refused request costs nothing: only the last one is paid for.
        while self.known:
            try:
                asker.send(probe, asker.labels, self.known, self.shown, [])
                break
            except ctx.ModelError:
                self.known = self.known[: len(self.known) * 9 // 10]
        ctx.log(examples=len(self.shown) + len(self.known), of=len(asker.train))

    def run(self, episode: Any) -> str:
        return self.asker.read(self.asker.ask(text_of(episode.input), known=self.known, shown=self.shown))
