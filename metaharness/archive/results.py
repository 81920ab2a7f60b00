"""Every episode's result. Only their places in the journals stay in memory, and the results that were used last."""

import re
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from metaharness.archive.journal import Journal
from metaharness.archive.traces import seal_of
from metaharness.core.records import SEALED, Result, Split

Key = tuple[str, str, Split]  # a study, a harness's tree and a split
Results = dict[tuple[str, int], Result]  # by episode and trial
_KEPT = 8000
# How a line begins as we write it. Any other is parsed in full.
_START = re.compile(
    rb'\{"study":"([\w-]+)","candidate":"\w+","tree":"(\w+)","dataset":"[^"\\]*","split":"(\w+)",'
    rb'"episode":"\w+","group_id":"\w+","trial":\d+,"status":"(\w+)"'
)


class ResultIndex(Mapping[Key, Results]):
    """`scored` counts the runs that got a score, lessons aside."""

    def __init__(self, journals: Mapping[str, Journal[Result]]) -> None:
        self._journals = journals
        self._places: dict[Key, array[int]] = defaultdict(lambda: array("q"))  # offset * 2, plus 1 if sealed
        self._loaded: OrderedDict[Key, Results] = OrderedDict()
        self._size = 0
        self._last_seals: dict[str, str] = {}
        self._last: dict[str, int] = {}
        self.scored = 0
        for side, journal in journals.items():
            for offset, line in journal.lines():
                if start := _START.match(line):
                    study, tree, split, status = map(bytes.decode, start.groups())
                    self._place((study, tree, cast(Split, split)), status, side, offset)
                else:
                    result = journal.parse(offset, line)
                    self._place((result.study, result.tree, result.split), result.status, side, offset)

    def _place(self, key: Key, status: str, side: str, offset: int) -> None:
        self._places[key].append(offset * 2 + (side == "sealed"))
        self._last[side] = offset
        self.scored += status != "unavailable" and key[2] != "train"

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, key: Key) -> Results:
        if key not in self._places:
            raise KeyError(key)
        if key not in self._loaded:
            found = self._loaded[key] = {}
            for is_sealed, journal in ((side == "sealed", journal) for side, journal in self._journals.items()):
                offsets = [place // 2 for place in self._places[key] if place % 2 == is_sealed]
                found |= {(result.episode, result.trial): result for result in journal.at(offsets)}
            self._size += len(found)
        self._loaded.move_to_end(key)
        while self._size > _KEPT and len(self._loaded) > 2:
            self._size -= len(self._loaded.popitem(last=False)[1])
        return self._loaded[key]

    def revision(self, key: Key) -> int:
        """It grows whenever the key's results change."""
        return self._places[key][-1] if key in self._places else -1

    def add(self, results: Sequence[Result]) -> Journal[Result]:
        """They are all of one side. Returns its journal, which is still to be synced."""
        side = "sealed" if results[0].split in SEALED else "search"
        journal, chained = self._journals[side], []
        if (seal := self._last_seals.get(side)) is None:
            seal = journal.at([self._last[side]])[0].seal if side in self._last else ""
        for result in results:
            chained.append(result.model_copy(update={"seal": (seal := seal_of(result, seal))}))
        for result, offset in zip(chained, journal.write(*chained), strict=True):
            self._place(key := (result.study, result.tree, result.split), result.status, side, offset)
            if (loaded := self._loaded.get(key)) is not None:
                self._size += (result.episode, result.trial) not in loaded
                loaded[result.episode, result.trial] = result
        self._last_seals[side] = seal
        return journal
