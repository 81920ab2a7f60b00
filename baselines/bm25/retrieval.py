"""Ranks texts by Okapi BM25."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict

SUBWORDS: bool = True  # also match runs of four letters, so that "nephritis" finds "nephrotic"
_SATURATION, _LENGTH_PENALTY = 1.2, 0.75  # k1 and b


def terms(text: str) -> list[str]:
    # Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
    spaced = re.sub(r"([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])", r" \1 ", text.casefold())
    words = [f"<{word}>" for word in re.findall(r"[^\W_]+", spaced)]
    return words + [word[i : i + 4] for word in words if SUBWORDS and len(word) > 4 for i in range(len(word) - 3)]


class Index:
    def __init__(self, texts: list[str]) -> None:
        self.postings: dict[str, dict[int, int]] = defaultdict(dict)
        lengths = []
        for position, text in enumerate(texts):
            lengths.append(len(found := terms(text)))
            for term, count in Counter(found).items():
                self.postings[term][position] = count
        mean = sum(lengths) / len(lengths) if any(lengths) else 1
        self.damping = [_SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * length / mean) for length in lengths]

    def ranked(self, text: str) -> list[int]:
        """The positions of all the texts, the best match first."""
        scores = [0.0] * len(self.damping)
        for term in dict.fromkeys(terms(text)):
            postings = self.postings.get(term, {})
            rarity = math.log(1 + (len(scores) - len(postings) + 0.5) / (len(postings) + 0.5))
            for position, count in postings.items():
                scores[position] += rarity * count / (count + self.damping[position])
        return sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
