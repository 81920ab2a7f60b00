"""Sealed episodes that are nearly the same as one that a proposer or a harness can see."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from metaharness.core.records import SEALED, Episode, digest
from metaharness.tasks.base import normalise
from metaharness.tasks.quotations import Quotations, texts_of, words_of
from metaharness.tasks.splits import Splits

SIMILARITY = 0.8  # Jaccard, of the inputs' runs of four characters
_BANDS, _ROWS = 16, 4  # of the MinHash; a pair at SIMILARITY shares a band 9,998 times in 10,000
_LONGEST, _TRIES = 4000, 50
_Grams = NDArray[np.uint64]


def _grams(episode: Episode) -> _Grams:
    text = f"  {' '.join(words_of(' '.join(texts_of(episode.input))[:_LONGEST]))}  "
    codes = np.frombuffer(text.encode("utf-32-le", errors="replace"), np.uint32).astype(np.uint64)
    return np.unique(codes[:-3] << 48 ^ codes[1:-2] << 32 ^ codes[2:-1] << 16 ^ codes[3:])


def _is_near(a: _Grams, b: _Grams) -> bool:
    shared = len(np.intersect1d(a, b, assume_unique=True))
    return shared >= SIMILARITY * (len(a) + len(b) - shared)


class _Index:
    """Finds the episodes that may be near a text, without looking at them all."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        shape = (_BANDS * _ROWS, 1)
        self._multipliers = np.random.default_rng(0).integers(2**64, size=shape, dtype=np.uint64) | np.uint64(1)
        self.grams = list(map(_grams, episodes))
        self._buckets = defaultdict(list)
        for place, grams in enumerate(self.grams):
            for key in self._bands(grams):
                self._buckets[key].append(place)

    def _bands(self, grams: _Grams) -> list[tuple[int, bytes]]:
        mixed = (grams ^ grams >> 29) * np.uint64(0x9E3779B97F4A7C15)
        signature = (self._multipliers * (mixed ^ mixed >> 32)).min(axis=1).reshape(_BANDS, _ROWS)
        return [(band, row.tobytes()) for band, row in enumerate(signature)]

    def suspects(self, grams: _Grams) -> set[int]:
        return {place for key in self._bands(grams) for place in self._buckets.get(key, ())}


def near_duplicates(splits: Splits) -> dict[str, int]:
    """How many episodes of each sealed split have one. Equal inputs are an instruction that worlds or folders share."""
    sealed = [(split, item.episode) for split in SEALED for item in splits.items[split]]
    index, found, tries = _Index([episode for _, episode in sealed]), set[int](), [0] * len(sealed)
    for item in (*splits.items["search"], *splits.items["train"]):
        grams = _grams(item.episode)
        for place in index.suspects(grams) - found:
            if (tried := tries[place]) < _TRIES * _BANDS:
                tries[place] = tried + 1
                inputs = sealed[place][1].input, item.episode.input
                if _is_near(grams, index.grams[place]) and len({digest(normalise(one)) for one in inputs}) > 1:
                    found.add(place)
    counts = {split: sum(sealed[place][0] == split for place in found) for split in SEALED}
    return {split: count for split, count in counts.items() if count}


def alike(entries: Sequence[Episode], tests: Sequence[Episode]) -> Iterator[int]:
    """The places of the entries whose input is near a test's, or that quote one, be it in their solution."""
    index, quotations = _Index(tests), Quotations(tests)
    for number, entry in enumerate(entries):
        grams = _grams(entry)
        is_near = any(_is_near(grams, index.grams[place]) for place in index.suspects(grams))
        if is_near or quotations.among(texts_of([entry.input, entry.target])):
            yield number
