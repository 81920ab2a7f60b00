"""An order of examples in which any beginning has as many different answers as it can."""

from __future__ import annotations

import random
from collections import Counter
from typing import Any


def spread(examples: list[Any], draw: int) -> list[Any]:
    """One example of each answer, the commonest first, then a second of each, and so on. `draw` seeds the choice."""
    counts = Counter(example.answer for example in examples)
    taken: Counter[str] = Counter()

    def place(example: Any) -> tuple[int, int]:
        taken[example.answer] += 1
        return taken[example.answer], -counts[example.answer]

    return sorted(random.Random(draw).sample(examples, len(examples)), key=place)
