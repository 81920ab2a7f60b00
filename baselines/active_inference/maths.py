"""Discrete active inference over three levels: low, middle and high. A table has a row for each condition.

The sums over levels are written out, which is several times as fast as a loop, and they are most of the work.
"""

# ruff: noqa: B905 - a sandbox may have Python 3.9, whose zip has no `strict`

from __future__ import annotations

from math import exp, log

LEVELS = 3
Vector = list[float]
Table = list[Vector]


def dot(p: Vector, q: Vector) -> float:
    return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]


def entropy(p: Vector) -> float:
    low, middle, high = p
    return -(low * log(low) + middle * log(middle) + high * log(high))


def softmax(values: Vector) -> Vector:
    top = max(values)
    weights = [exp(value - top) for value in values]
    total = sum(weights)
    return [weight / total for weight in weights]


def posterior(prior: Vector, likelihood: Vector) -> Vector:
    """The belief with the least variational free energy."""
    return softmax([log(before) + log(fit) for before, fit in zip(prior, likelihood)])


def policy_posterior(values: Vector, precision: float, habit: Vector) -> Vector:
    return softmax([precision * value + log(count) for value, count in zip(values, habit)])


class Dirichlet:
    """Counts for a table of conditional probabilities, all above 0. Adding to them is all the learning there is."""

    def __init__(self, counts: Table) -> None:
        self._set([list(row) for row in counts])

    def _set(self, counts: Table) -> None:
        self.counts = counts
        self.rows = [[a / (a + b + c), b / (a + b + c), c / (a + b + c)] for a, b, c in counts]

    def add(self, condition: Vector, outcome: Vector) -> None:
        x, y, z = outcome
        self._set([[a + p * x, b + p * y, c + p * z] for (a, b, c), p in zip(self.counts, condition)])

    def predict(self, condition: Vector) -> Vector:
        x, y, z = condition
        (a, b, c), (d, e, f), (g, h, i) = self.rows
        return [x * a + y * d + z * g, x * b + y * e + z * h, x * c + y * f + z * i]

    def novelty(self, condition: Vector, outcome: Vector) -> float:
        """About how much one more count would teach, in the usual first-order form."""
        x, y, z = outcome
        return dot(condition, [x / a + y / b + z / c - 1 / (a + b + c) for a, b, c in self.counts])
