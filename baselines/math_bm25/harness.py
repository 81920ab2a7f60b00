"""Shows the model the solved problems that BM25 ranks nearest, the best last, and then asks it to solve this one."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from typing import Any, Literal

from solution import solution_of

SHOTS: Literal[1, 3, 5] = 3
SYSTEM = "Solve the problem step by step. End with a line that holds #### and then the final answer alone."
K1, B = 1.2, 0.75


def terms(text: str) -> list[str]:
    """Words, LaTeX commands and the marks of powers and indices. Equal numbers do not make problems alike."""
    return re.findall(r"\\[a-z]+|[^\W\d_]+|[\^_%]", text.lower())


class BM25:
    def __init__(self, texts: list[str]) -> None:
        counts = [Counter(terms(text)) for text in texts]
        lengths = [sum(count.values()) for count in counts]
        usual = sum(lengths) / len(texts) if any(lengths) else 1
        self.size = len(texts)
        self.postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for place, count in enumerate(counts):
            damping = K1 * (1 - B + B * lengths[place] / usual)
            for term, times in count.items():
                self.postings[term].append((place, times * (K1 + 1) / (times + damping)))

    def nearest(self, text: str, count: int) -> list[int]:
        scores = [0.0] * self.size
        for term in sorted(set(terms(text))):
            found = self.postings.get(term, [])
            rarity = math.log(1 + (self.size - len(found) + 0.5) / (len(found) + 0.5))
            for place, weight in found:
                scores[place] += rarity * weight
        return heapq.nlargest(count, range(self.size), key=scores.__getitem__)


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        self.solved = ctx.corpus or ctx.train
        self.index = BM25([str(entry.input) for entry in self.solved])

    def run(self, episode: Any) -> Any:
        shown = [self.solved[place] for place in reversed(self.index.nearest(str(episode.input), SHOTS))]
        turns = [str(text) for entry in shown for text in (entry.input, entry.target)] + [str(episode.input)]
        messages = [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]
        return solution_of(self.ctx.model(messages, system=SYSTEM, max_tokens=2048))
