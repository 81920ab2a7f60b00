"""Turns inputs into TF-IDF vectors, and finds the inputs that are most like another."""

from __future__ import annotations

import heapq
import math
import re
from array import array
from collections import defaultdict
from typing import Any

MAX_COMPARED_CHARACTERS = 4000
OPENING_WORDS = 40  # Pairs and parts of words help in a short text. In a long one they drown the words.

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # In Thai, Japanese and Chinese, a character counts as a word.
_WORD_OR_MARK = re.compile(rf"[^\W_{_UNSPACED}]+|[^\s_]")


def terms(value: Any) -> list[str]:
    """Return a text's words, pairs of words, and runs of four letters, by which "nephritis" finds "nephrotic"."""
    if isinstance(value, dict):  # A word in one column is not the same evidence as in another.
        return [f"{name}:{term}" for name, field in value.items() for term in terms(field)]
    words = _WORD_OR_MARK.findall(str(value)[:MAX_COMPARED_CHARACTERS].casefold())
    opening = words[:OPENING_WORDS]
    pairs = [" ".join(opening[start : start + 2]) for start in range(len(opening) - 1)]
    parts = ["#" + f"<{word}>"[start : start + 4] for word in opening for start in range(len(word) - 1)]
    return list(dict.fromkeys(words + pairs + parts))


class Index:
    """Ranks inputs by TF-IDF cosine similarity."""

    def __init__(self, inputs: list[Any]) -> None:
        # For each term, the positions of the inputs that have it. Episodes run in forks, which share an array's memory
        # but copy each Python object that they read.
        self.postings: dict[str, array[int]] = defaultdict(lambda: array("i"))
        for position, value in enumerate(inputs):
            for term in terms(value):
                self.postings[term].append(position)

        self.rarity = {}
        squares = [0.0] * len(inputs)
        for term, positions in self.postings.items():
            rarity = self.rarity[term] = 1 + math.log(len(inputs) / len(positions))
            for position in positions:
                squares[position] += rarity * rarity
        self.lengths = array("d", [round(math.sqrt(square), 9) or 1 for square in squares])  # Rounding keeps ties.

    def vector(self, value: Any) -> dict[str, float]:
        """Return the weights of an input's known terms, as a vector of length 1."""
        known = {term: self.rarity[term] for term in terms(value) if term in self.rarity}
        length = math.hypot(*known.values())
        return {term: rarity / length for term, rarity in known.items()}

    def nearest(self, value: Any, count: int) -> dict[int, float]:
        """Return the positions of the most similar inputs, the best first, each with its similarity."""
        products = [0.0] * len(self.lengths)
        for term, weight in self.vector(value).items():
            product = weight * self.rarity[term]
            for position in self.postings[term]:
                products[position] += product
        best = heapq.nlargest(count, range(len(products)), key=lambda at: products[at] / self.lengths[at])
        return {position: products[position] / self.lengths[position] for position in best}
