"""Tells which earlier row an edited row is, by the words that they share. Rare words count for most."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log

import numpy as np
from scipy.sparse import csr_array

_COMMONEST = 1000  # rows; a term that more of them have tells none apart, and would make the work quadratic
_BATCH = 500  # new rows at a time
_NEAREST = 8  # earlier rows that are kept for each new one, by each measure
_PAIR_WEIGHT = 0.3  # of two adjacent words, beside each word alone


@dataclass(frozen=True)
class Resemblance:
    """How a new row compares with the earlier row at index `earlier`. `shared` is the weight of their common terms.

    `overlap` is that as a share of the shorter row's weight, so wrapping a row or cutting it keeps the overlap at 1.
    """

    earlier: int
    shared: float
    cosine: float
    overlap: float


def _terms(text: str) -> set[str]:
    words = text.split()
    return {*words, *(f"{first} {second}" for first, second in pairwise(words))}


def _weights(before: Sequence[set[str]], now: Sequence[set[str]]) -> dict[str, float]:
    """A term that is common on either side counts for little: it may be a template, or a placeholder."""
    weights: dict[str, float] = {}
    for rows in (before, now):
        for term, count in Counter(term for terms in rows for term in terms).items():
            weight = log((len(rows) + 1) / count) if count <= _COMMONEST else 0.0
            if " " in term:
                weight *= _PAIR_WEIGHT
            weights[term] = min(weight, weights.get(term, weight))
    return {term: weight for term, weight in weights.items() if weight}


def resemblances(new: Sequence[str], earlier: Sequence[str], unchanged: Sequence[str]) -> Iterator[list[Resemblance]]:
    """For each of the `new` texts, the `earlier` ones that are most like it.

    `unchanged` are the other rows that the data has now. Each text is its words, with spaces between them.
    """
    new_terms, earlier_terms = [_terms(text) for text in new], [_terms(text) for text in earlier]
    weights = _weights(earlier_terms, [*new_terms, *map(_terms, unchanged)])
    columns = {term: column for column, term in enumerate(weights)}
    column_weights = np.fromiter(weights.values(), float)

    def matrix(rows: Sequence[set[str]]) -> "csr_array[np.float64, tuple[int, int]]":
        present = [sorted(columns[term] for term in terms if term in columns) for terms in rows]
        indices = np.array([column for row in present for column in row], np.int64)
        starts = np.cumsum([0, *map(len, present)])
        return csr_array((np.sqrt(column_weights[indices]), indices, starts), shape=(len(rows), len(columns)))

    ours, theirs = matrix(new_terms), matrix(earlier_terms)
    our_sizes, their_sizes = (rows @ np.sqrt(column_weights) for rows in (ours, theirs))
    transposed = theirs.T.tocsr()
    for start in range(0, len(new), _BATCH):
        products = ours[start : start + _BATCH] @ transposed
        for row, (first, last) in enumerate(pairwise(products.indptr), start):
            others, shared = products.indices[first:last], products.data[first:last]
            cosines = shared / np.sqrt(our_sizes[row] * their_sizes[others])
            overlaps = shared / np.minimum(our_sizes[row], their_sizes[others])
            nearest = np.union1d(*(np.argsort(-measure, kind="stable")[:_NEAREST] for measure in (shared, cosines)))
            yield [Resemblance(int(others[at]), shared[at], cosines[at], overlaps[at]) for at in nearest]
