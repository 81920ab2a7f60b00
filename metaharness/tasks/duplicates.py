"""Sealed episodes that are nearly the same as one that a proposer or a harness can see."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from metaharness.records import SEALED, Episode, digest
from metaharness.tasks.base import normalise
from metaharness.tasks.quotations import texts_of, words_of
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


def near_duplicates(splits: Splits) -> dict[str, int]:
    """How many episodes of each sealed split have one. Equal inputs are an instruction that worlds or folders share."""
    multipliers = np.random.default_rng(0).integers(2**64, size=(_BANDS * _ROWS, 1), dtype=np.uint64) | np.uint64(1)

    def bands(grams: _Grams) -> list[tuple[int, bytes]]:
        mixed = (grams ^ grams >> 29) * np.uint64(0x9E3779B97F4A7C15)
        signature = (multipliers * (mixed ^ mixed >> 32)).min(axis=1).reshape(_BANDS, _ROWS)
        return [(band, row.tobytes()) for band, row in enumerate(signature)]

    sealed = [(split, item.episode, _grams(item.episode)) for split in SEALED for item in splits.items[split]]
    buckets = defaultdict(list)
    for index, (*_, grams) in enumerate(sealed):
        for key in bands(grams):
            buckets[key].append(index)
    found, tries = set[int](), [0] * len(sealed)
    for item in (*splits.items["search"], *splits.items["train"]):
        grams = _grams(item.episode)
        for index in {index for key in bands(grams) for index in buckets.get(key, ())} - found:
            if (tried := tries[index]) < _TRIES * _BANDS:
                tries[index] = tried + 1
                _, episode, other = sealed[index]
                if _is_near(grams, other) and digest(normalise(episode.input)) != digest(normalise(item.episode.input)):
                    found.add(index)
    counts = {split: sum(sealed[index][0] == split for index in found) for split in SEALED}
    return {split: count for split, count in counts.items() if count}
