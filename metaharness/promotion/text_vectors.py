"""Turns a task's inputs into TF-IDF vectors, for the classifiers that use no model."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from zlib import crc32

import numpy as np
import regex
from scipy.sparse import csr_array, hstack

from metaharness.core.records import Json
from metaharness.tasks.text import normalise, texts_of

# Chinese and Japanese have no spaces, so each character is a word, as an emoji is. Unlike `re`, `regex` keeps the
# vowel signs of Indic scripts inside their words.
_ONE_CHARACTER = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Other_Symbol}"
_WORD = regex.compile(rf"[{_ONE_CHARACTER}]|[^\W_{_ONE_CHARACTER}]+")
_GRAM_LENGTHS = (3, 4)
_QUANTILES = 32
_BIN_WIDTHS = (1, 2, 4, 8, 16)  # in quantiles
_CACHED_WORDS = 50_000


def vectorise(train: Sequence[Json], others: Sequence[Json], max_characters: int) -> tuple[csr_array, csr_array]:
    """Return a row for each of `train`, and one for each of `others`. Only `train` decides the terms and their weights.

    Each column of the input has its own terms, and a vector of length 1, so a long text does not drown a short column.
    A text is read up to `max_characters`.
    """
    word_terms = lru_cache(_CACHED_WORDS)(_word_terms)
    train_blocks = []
    other_blocks = []
    for train_cells, other_cells in _columns(train, others):
        terms_of: Callable[[Json], list[int]]
        if edges := _quantile_edges(train_cells):
            terms_of = partial(_number_terms, edges)
        else:
            terms_of = partial(_text_terms, word_terms, max_characters)
        train_terms = _Terms(train_cells, terms_of)
        vocabulary = np.unique(train_terms.hashes)
        counts = train_terms.count(vocabulary)
        frequencies = np.bincount(counts.indices, minlength=len(vocabulary))
        idf = (1 + np.log((1 + len(train)) / (1 + frequencies))).astype(np.float32)
        train_blocks.append(_weighted(counts, idf))
        other_blocks.append(_weighted(_Terms(other_cells, terms_of).count(vocabulary), idf))
    return hstack(train_blocks, format="csr"), hstack(other_blocks, format="csr")


def _columns(train: Sequence[Json], others: Sequence[Json]) -> list[tuple[Sequence[Json], Sequence[Json]]]:
    """Return each column's cells in both sets. Unless the inputs are objects with the same keys, there is one."""
    first = train[0]
    if not first or not all(isinstance(row, dict) and row.keys() == first.keys() for row in train):
        return [(train, others)]
    objects = [row if isinstance(row, dict) else {} for row in others]
    return [([row[key] for row in train], [row.get(key) for row in objects]) for key in first]


def _text_terms(word_terms: Callable[[str], list[int]], max_characters: int, cell: Json) -> list[int]:
    """Return the hashes of a cell's words, of their character n-grams, and of its pairs of adjacent words."""
    words = _WORD.findall(normalise(" ".join(text[:max_characters] for text in texts_of(cell))))
    terms = [crc32(f"{first} {second}".encode()) for first, second in pairwise(words)]
    for word in words:
        terms += word_terms(word)
    return terms


def _word_terms(word: str) -> list[int]:
    padded = f"<{word}>"
    grams = [padded[start : start + length] for length in _GRAM_LENGTHS for start in range(len(padded) - length + 1)]
    return [crc32(term.encode()) for term in (f"={word}", *grams)]


def _quantile_edges(cells: Sequence[Json]) -> list[float]:
    """Return the edges of the bins for a column of quantities. There are none for text, or for a few numbered codes."""
    filled = [cell for cell in cells if cell not in (None, "")]
    numbers = []
    for cell in filled:
        number = _as_number(cell)
        if number is None:
            return []
        numbers.append(number)
    if len(set(numbers)) <= _QUANTILES // 2:
        return []
    numbers.sort()
    return [numbers[len(numbers) * step // _QUANTILES] for step in range(1, _QUANTILES)]


def _as_number(cell: Json) -> float | None:
    try:
        number = float(cell)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _number_terms(edges: Sequence[float], cell: Json) -> list[int]:
    """Return a number's bin at each of several widths. The closer two numbers are, the more terms they share."""
    number = _as_number(cell)
    if number is None:
        return [0]
    quantile = bisect_right(edges, number)
    return [width * _QUANTILES + quantile // width for width in _BIN_WIDTHS]


class _Terms:
    """The hashed terms of a column's cells, in one flat array."""

    def __init__(self, cells: Sequence[Json], terms_of: Callable[[Json], list[int]]) -> None:
        hashes = array("I")
        self._ends = [0]
        for cell in cells:
            hashes.fromlist(terms_of(cell))
            self._ends.append(len(hashes))
        self.hashes = np.array(hashes, dtype=np.uint32)

    def count(self, vocabulary: np.ndarray) -> csr_array:
        """Return how often each cell has each term of a sorted vocabulary."""
        shape = (len(self._ends) - 1, len(vocabulary))
        if not len(vocabulary):
            return csr_array(np.zeros(shape, dtype=np.float32))
        places = np.searchsorted(vocabulary[:-1], self.hashes).astype(np.int32)
        is_known = vocabulary[places] == self.hashes
        counts = csr_array((is_known.astype(np.float32), places, np.array(self._ends, dtype=np.int32)), shape=shape)
        counts.eliminate_zeros()
        counts.sum_duplicates()
        return counts


def _weighted(counts: csr_array, idf: np.ndarray) -> csr_array:
    """Turn counts into sublinear TF-IDF weights, in place, and scale each row to length 1."""
    counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
    lengths = np.sqrt(counts.power(2).sum(axis=1))
    counts.data /= np.repeat(lengths, np.diff(counts.indptr))
    return counts
