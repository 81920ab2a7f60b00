"""Measures how alike rows are, by the terms that they share. A term is a word, or two adjacent words.

Terms are weighted by their inverse document frequency, so rare ones count for most.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

_MAX_ROWS_PER_TERM = 1000  # A term that more rows have tells none apart, and would make the work quadratic.
_BATCH_ROWS = 500
_NEIGHBOURS = 8  # This many earlier rows are kept for each new one, by shared weight and again by cosine.
_WORD_PAIR_WEIGHT = 0.3  # A single word has weight 1.


@dataclass(frozen=True)
class Similarity:
    """How a new row compares with the earlier row at `index`.

    `shared` is the weight of their common terms. `overlap` is that as a share of the lighter row's weight, so wrapping
    a row in more text, or cutting it short, keeps the overlap at 1. `cosine` falls in both of those cases.
    """

    index: int
    shared: float
    cosine: float
    overlap: float


def most_similar(new: Sequence[str], earlier: Sequence[str], others: Sequence[str]) -> Iterator[list[Similarity]]:
    """For each of the `new` texts, yield the `earlier` ones that are most like it.

    `others` are the remaining rows that the data has now, and affect only the weights. Each text is its words, with
    spaces between them.
    """
    new_terms = [_terms(text) for text in new]
    earlier_terms = [_terms(text) for text in earlier]
    weights = _term_weights(earlier_terms, [*new_terms, *map(_terms, others)])
    columns = {term: column for column, term in enumerate(weights)}
    # The matrices hold the weights' square roots, so that the product of two rows is the weight that they share.
    roots = np.sqrt(np.fromiter(weights.values(), float))

    def as_matrix(rows: Sequence[set[str]]) -> "csr_array[np.float64, tuple[int, int]]":
        columns_by_row = [sorted(columns[term] for term in terms if term in columns) for terms in rows]
        indices = np.array([column for row in columns_by_row for column in row], np.int64)
        row_starts = np.cumsum([0, *map(len, columns_by_row)])
        return csr_array((roots[indices], indices, row_starts), shape=(len(rows), len(columns)))

    new_matrix = as_matrix(new_terms)
    earlier_matrix = as_matrix(earlier_terms)
    new_weights = new_matrix @ roots
    earlier_weights = earlier_matrix @ roots
    transposed = earlier_matrix.T.tocsr()
    for batch_start in range(0, len(new), _BATCH_ROWS):
        products = new_matrix[batch_start : batch_start + _BATCH_ROWS] @ transposed
        for row, (start, end) in enumerate(pairwise(products.indptr), batch_start):
            indices = products.indices[start:end]
            shared = products.data[start:end]
            cosines = shared / np.sqrt(new_weights[row] * earlier_weights[indices])
            overlaps = shared / np.minimum(new_weights[row], earlier_weights[indices])
            best_by_shared = np.argsort(-shared, kind="stable")[:_NEIGHBOURS]
            best_by_cosine = np.argsort(-cosines, kind="stable")[:_NEIGHBOURS]
            yield [
                Similarity(int(indices[best]), shared[best], cosines[best], overlaps[best])
                for best in np.union1d(best_by_shared, best_by_cosine)
            ]


def _terms(text: str) -> set[str]:
    words = text.split()
    return {*words, *(f"{first} {second}" for first, second in pairwise(words))}


def _term_weights(before: Sequence[set[str]], now: Sequence[set[str]]) -> dict[str, float]:
    """Weigh each term by the version of the data in which it is commoner. It may be a template, or a placeholder."""
    weights: dict[str, float] = {}
    for rows in (before, now):
        counts = Counter(term for terms in rows for term in terms)
        for term, count in counts.items():
            weight = math.log((len(rows) + 1) / count) if count <= _MAX_ROWS_PER_TERM else 0.0
            if " " in term:
                weight *= _WORD_PAIR_WEIGHT
            weights[term] = min(weight, weights.get(term, weight))
    return {term: weight for term, weight in weights.items() if weight}
