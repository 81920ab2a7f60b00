"""The index of every episode's result, and the hash chain that links the results in a journal."""

from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from metaharness.archive.storage.journal import Journal
from metaharness.core.records import SEALED, EpisodeStatus, Result, Role, Split, digest

Side = Literal["search", "sealed"]
ResultKey = tuple[str, str, Split]  # A study, the git tree of a harness, and a split.
Results = dict[tuple[str, int], Result]  # Keyed by episode and trial.

_MAX_CACHED_RESULTS = 8000


class _IndexedFields(TypedDict):
    """The fields of a result that the index needs. Parsing only these is several times faster than parsing all."""

    study: str
    tree: str
    split: Split
    status: EpisodeStatus


_parse_indexed_fields = TypeAdapter(_IndexedFields).validator.validate_json


def side_of(role: Role) -> Side:
    """Return the side of the archive that holds the records of a split, or of the model calls made in a role."""
    return "sealed" if role in SEALED else "search"


def chain_hash(result: Result, previous_hash: str) -> str:
    """Return the hash that links a result to the one before it in its journal. It is stored as `Result.seal`.

    Fields that have their default values are left out, so that a later format can add fields.
    """
    return digest(previous_hash, result.model_dump(mode="json", exclude={"seal"}, exclude_defaults=True))


class ResultIndex(Mapping[ResultKey, Results]):
    """All results, grouped by study, harness and split. A later result of a run replaces an earlier one.

    An archive can hold hundreds of thousands of results. Only their positions in the journals stay in memory, along
    with the groups that were read most recently.
    """

    def __init__(self, journals: Mapping[Side, Journal[Result]]) -> None:
        self.scored = 0  # How many runs got a score, not counting those of train episodes.
        self._journals = journals
        # A position is twice a line's offset, plus 1 if the line is in the sealed journal.
        self._positions: dict[ResultKey, array[int]] = defaultdict(lambda: array("q"))
        self._cache: OrderedDict[ResultKey, Results] = OrderedDict()  # The most recently used group is last.
        self._cached_count = 0
        self._last_offsets: dict[Side, int] = {}
        self._last_hashes: dict[Side, str] = {}
        for side, journal in journals.items():
            for offset, line in journal.lines():
                try:
                    fields = _parse_indexed_fields(line)
                except ValidationError:
                    raise journal.damage_at(offset) from None
                self._index((fields["study"], fields["tree"], fields["split"]), fields["status"], side, offset)

    def _index(self, key: ResultKey, status: EpisodeStatus, side: Side, offset: int) -> None:
        _, _, split = key
        self._positions[key].append(offset * 2 + (side == "sealed"))
        self._last_offsets[side] = offset
        if status != "unavailable" and split != "train":
            self.scored += 1

    def __iter__(self) -> Iterator[ResultKey]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, key: ResultKey) -> Results:
        if key not in self._positions:
            raise KeyError(key)
        if key not in self._cache:
            self._cache[key] = self._read(key)
            self._cached_count += len(self._cache[key])
        self._cache.move_to_end(key)
        # Two groups stay however large they are, because callers often compare two candidates.
        while self._cached_count > _MAX_CACHED_RESULTS and len(self._cache) > 2:
            _, evicted = self._cache.popitem(last=False)
            self._cached_count -= len(evicted)
        return self._cache[key]

    def _read(self, key: ResultKey) -> Results:
        results: Results = {}
        for side, journal in self._journals.items():
            is_sealed = side == "sealed"
            offsets = [position // 2 for position in self._positions[key] if position % 2 == is_sealed]
            for result in journal.read_at(offsets):
                results[result.episode, result.trial] = result
        return results

    def revision(self, key: ResultKey) -> int:
        """Return a number that grows whenever the group's results change."""
        return self._positions[key][-1] if key in self._positions else -1

    def add(self, results: Sequence[Result]) -> Journal[Result]:
        """Append results that all belong on one side, and return their journal, which the caller must then sync."""
        side = side_of(results[0].split)
        journal = self._journals[side]
        last_hash = self._last_hash(side)
        chained = []
        for result in results:
            last_hash = chain_hash(result, last_hash)
            chained.append(result.model_copy(update={"seal": last_hash}))
        offsets = journal.write(*chained)
        self._last_hashes[side] = last_hash

        for result, offset in zip(chained, offsets, strict=True):
            key = (result.study, result.tree, result.split)
            self._index(key, result.status, side, offset)
            if key in self._cache:
                run = (result.episode, result.trial)
                if run not in self._cache[key]:
                    self._cached_count += 1
                self._cache[key][run] = result
        return journal

    def _last_hash(self, side: Side) -> str:
        """Return the end of a journal's hash chain. The chain of an empty journal starts from ""."""
        if side in self._last_hashes:
            return self._last_hashes[side]
        if side not in self._last_offsets:
            return ""
        (last_result,) = self._journals[side].read_at([self._last_offsets[side]])
        return last_result.seal
