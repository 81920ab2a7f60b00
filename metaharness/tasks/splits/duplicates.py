"""Finds near-duplicates: texts that a harness or a proposer can see and that nearly repeat a sealed episode.

Two inputs are compared as sets of shingles, which are runs of four characters. MinHash finds the pairs to compare.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from metaharness.core.records import SEALED, Episode
from metaharness.tasks.quotations import Quotations
from metaharness.tasks.splits.history import row_key
from metaharness.tasks.splits.result import Splits
from metaharness.tasks.text import texts_of, words_of

MIN_JACCARD = 0.8
# With 16 bands of 4 hashes, a pair at MIN_JACCARD shares a band 9,998 times in 10,000.
_BANDS = 16
_HASHES_PER_BAND = 4
_MAX_CHARACTERS = 4000  # The rest of a longer input is not compared.
_MAX_COMPARISONS = 800  # This is for each sealed episode. Rows made from one template would make the work quadratic.

_Shingles = NDArray[np.uint64]


def near_duplicates(splits: Splits) -> dict[str, int]:
    """Count the episodes of each sealed split that nearly repeat a train or search episode. Zeros are left out."""
    sealed = [(split, item.episode) for split in SEALED for item in splits.items[split]]
    index = _MinHashIndex([episode for _, episode in sealed])
    duplicates: set[int] = set()
    comparisons = [0] * len(sealed)
    for item in (*splits.items["search"], *splits.items["train"]):
        shingles = _shingles(item.episode)
        for position in index.candidates(shingles) - duplicates:
            if comparisons[position] >= _MAX_COMPARISONS:
                continue
            comparisons[position] += 1
            _, episode = sealed[position]
            # Inputs that are equal are an instruction that worlds or folders share, and are no duplicates.
            if index.is_near(shingles, position) and row_key(episode) != row_key(item.episode):
                duplicates.add(position)
    counts = Counter(sealed[position][0] for position in duplicates)
    return {split: counts[split] for split in SEALED if counts[split]}


def leaking_problems(corpus: Sequence[Episode], tested: Sequence[Episode]) -> Iterator[int]:
    """Yield the index of each problem that nearly repeats a tested episode, or quotes one, even in its solution."""
    index = _MinHashIndex(tested)
    quotations = Quotations(tested)
    for number, problem in enumerate(corpus):
        shingles = _shingles(problem)
        is_near = any(index.is_near(shingles, position) for position in index.candidates(shingles))
        if is_near or quotations.in_texts(texts_of([problem.input, problem.target])):
            yield number


def _shingles(episode: Episode) -> _Shingles:
    """Return the distinct runs of four characters in an episode's input, each packed into one integer."""
    start = " ".join(texts_of(episode.input))[:_MAX_CHARACTERS]
    text = f"  {' '.join(words_of(start))}  "
    codes = np.frombuffer(text.encode("utf-32-le", errors="replace"), np.uint32).astype(np.uint64)
    return np.unique((codes[:-3] << 48) ^ (codes[1:-2] << 32) ^ (codes[2:-1] << 16) ^ codes[3:])


class _MinHashIndex:
    """Finds the episodes that may be near a text without comparing it with them all. They are known by position."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        shape = (_BANDS * _HASHES_PER_BAND, 1)
        # Each odd multiplier is one hash function.
        self._multipliers = np.random.default_rng(0).integers(2**64, size=shape, dtype=np.uint64) | np.uint64(1)
        self._shingles = [_shingles(episode) for episode in episodes]
        self._buckets = defaultdict(list)
        for position, shingles in enumerate(self._shingles):
            for band in self._bands(shingles):
                self._buckets[band].append(position)

    def candidates(self, shingles: _Shingles) -> set[int]:
        """Return the positions of the episodes that share a band with a text."""
        return {position for band in self._bands(shingles) for position in self._buckets.get(band, ())}

    def is_near(self, shingles: _Shingles, position: int) -> bool:
        """Say whether a text's exact Jaccard similarity with an episode reaches the threshold."""
        other = self._shingles[position]
        shared = len(np.intersect1d(shingles, other, assume_unique=True))
        return shared >= MIN_JACCARD * (len(shingles) + len(other) - shared)

    def _bands(self, shingles: _Shingles) -> list[tuple[int, bytes]]:
        """Return a text's MinHash signature, cut into numbered bands."""
        # The characters' codes are far from random, so their bits are mixed first.
        mixed = (shingles ^ (shingles >> 29)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> 32
        signature = (self._multipliers * mixed).min(axis=1).reshape(_BANDS, _HASHES_PER_BAND)
        return [(number, band.tobytes()) for number, band in enumerate(signature)]
