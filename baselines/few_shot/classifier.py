"""Predicts an input's label from the train examples alone, with no model."""

from __future__ import annotations

import heapq
import random
from collections import defaultdict
from typing import Any

from similarity import Index

PASSES = 3
MAX_TERMS_READ = 4_000_000  # This bounds the training on a large table. The neighbours still come from all of it.
MAX_LABELS_OF_TERM = 100  # A term that goes with more labels than this says little, and is slow to score.
RIVALS = 3  # Each step corrects the right label, and this many of those that score highest.
REGULARISATION = 0.5
NEIGHBOURS = 5


class Classifier:
    """A linear support vector machine for each label, to which the nearest examples add their votes."""

    def __init__(self, index: Index, inputs: list[Any], labels: list[str]) -> None:
        self.index = index
        self.labels = labels
        self.weights: dict[str, dict[str, float]] = defaultdict(dict)  # by term, and then by label
        shares: dict[int, dict[str, float]] = defaultdict(dict)  # how much of each example is in each label's weights
        order = random.Random(0).sample(range(len(inputs)), len(inputs))
        terms_read = 0
        for position in order * PASSES:
            vector = index.vector(inputs[position])
            self.fit(vector, labels[position], shares[position])
            terms_read += len(vector)
            if terms_read > MAX_TERMS_READ:
                break

    def predict(self, value: Any) -> tuple[str, float]:
        """Return the best label, and its lead over the next best. A clear case leads by about 1."""
        scores = self.scores(self.index.vector(value))
        for position, similarity in self.index.nearest(value, NEIGHBOURS).items():
            scores[self.labels[position]] += 2 * similarity**4  # Only a very close example has much of a vote.
        best = max(scores, key=scores.__getitem__)
        return best, scores.pop(best) - max(scores.values(), default=0)

    def fit(self, vector: dict[str, float], right: str, shares: dict[str, float]) -> None:
        """Move the right label's score up towards 1, and its rivals' down towards 0 (dual coordinate descent)."""
        scores = self.scores(vector)
        for label in dict.fromkeys([right, *shares, *heapq.nlargest(RIVALS, scores, key=scores.__getitem__)]):
            share = shares.get(label, 0.0)
            error = (1 if label == right else 0) - scores[label]
            step = (error - REGULARISATION * share) / (1 + REGULARISATION)
            step = max(step, -share) if label == right else min(step, -share)  # A share never changes its sign.
            if abs(step) > 0.01:
                shares[label] = share + step
                for term, value in vector.items():
                    weights = self.weights[term]
                    weights[label] = weights.get(label, 0.0) + step * value

    def scores(self, vector: dict[str, float]) -> dict[str, float]:
        scores: dict[str, float] = defaultdict(float)
        for term, value in vector.items():
            if len(self.weights[term]) <= MAX_LABELS_OF_TERM:
                for label, weight in self.weights[term].items():
                    scores[label] += value * weight
        return scores
