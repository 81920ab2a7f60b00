"""The one way from the world to a harness: named signals become numbered channels."""

from keyed import draw
from region import FULL
from senses import SIGNALS

Observation = dict[str, float]  # JSON's keys are text, so channel 7 is "7"


class Channels:
    def __init__(self, seed: str, *, scrambled: bool) -> None:
        order = sorted(SIGNALS, key=lambda name: draw(seed, f"channel {name}", 2**128))
        self.numbers = {name: number for number, name in enumerate(order)}
        self._flipped = {name: scrambled and draw(seed, f"flip {name}", 2) == 1 for name in order}
        self._bend = {name: 50 + draw(seed, f"bend {name}", 151) if scrambled else 100 for name in order}

    def encode(self, signals: dict[str, int]) -> Observation:
        """In the order of the channels, as that of the signals would give the map away."""
        return {
            str(number): self._value(name, signals[name]) for name, number in self.numbers.items() if name in signals
        }

    def _value(self, name: str, signal: int) -> float:
        """One division of whole numbers, which gives the same float on every machine."""
        level = FULL - signal if self._flipped[name] else signal
        return self._bend[name] * level / (self._bend[name] * level + 100 * (FULL - level))
