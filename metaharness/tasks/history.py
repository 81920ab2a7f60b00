"""Follows each row through edits to the data, so that it keeps its split and no seen row passes for a new one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from metaharness.core.errors import UserError
from metaharness.core.records import Episode, KnownRow, Revision, Split, digest
from metaharness.tasks.base import normalise
from metaharness.tasks.quotations import input_words

if TYPE_CHECKING:
    from metaharness.tasks.matching import Resemblance

    _Nearest = Mapping[str, Sequence[tuple[KnownRow, Resemblance]]]  # by a new row's key

_ENDS = 500  # words that are kept from each end of a long input
_SAME_ROW = 0.6  # the overlap from which a new row is taken for a missing one
_SUSPECT = 0.4  # the overlap from which it may be one
_RELABELLED = 0.8  # the cosine from which it is taken for one that had another target
_CLOSE_CALL = 0.9  # of what a row shares with its match; another that shares as much leaves it in doubt
_COPY = 0.95  # the overlap from which a new row is taken for a copy of one that is still there
_NEAR_COPY = 0.7  # the overlap from which it may be one
_COPY_WORDS = 4  # a shorter row is inside another by chance


@dataclass(frozen=True)
class History:
    """What is known of the rows beyond their present text.

    `rows` has the present ones by key, and `revision` is what the archive does not have yet. `used` are the marks of
    the episodes that a look has used, and `retired` of those that are out of service.
    """

    rows: Mapping[str, KnownRow] = field(default_factory=dict)
    revision: Revision | None = None
    used: Collection[str] = frozenset()
    retired: Collection[str] = frozenset()


def row_key(episode: Episode) -> str:
    return digest(normalise(episode.input))


def known_row(episodes: Sequence[Episode], ids: Iterable[str] = ()) -> KnownRow:
    """The episodes have one input."""
    words = input_words(episodes[0])
    ends = words if len(words) <= 2 * _ENDS else words[:_ENDS] + words[-_ENDS:]
    return KnownRow(
        key=row_key(episodes[0]),
        words=" ".join(ends),
        wording=digest(words) if words else "",
        targets=sorted({digest(normalise(episode.target)) for episode in episodes if episode.target is not None}),
        ids=sorted(set(ids)),
    )


def present_rows(episodes: Mapping[str, Sequence[Episode]]) -> dict[str, KnownRow]:
    """`episodes` are by dataset, as an id names a row within its own dataset."""
    by_key, ids, owners = defaultdict(list), defaultdict(list), dict[str, str]()
    for dataset, episode in ((dataset, episode) for dataset, found in episodes.items() for episode in found):
        key = row_key(episode)
        by_key[key].append(episode)
        if episode.id is not None:
            identifier = digest(dataset, episode.id)
            ids[key].append(identifier)
            if owners.setdefault(identifier, key) != key:
                fix = "Give each row an id of its own, across all the splits' files, or remove `id` under [task]."
                raise UserError(f"two rows with different inputs have the id {episode.id!r}", fix)
    return {key: known_row(found, ids[key]) for key, found in by_key.items()}


def replay_revisions(revisions: Iterable[Revision]) -> tuple[dict[str, KnownRow], set[str]]:
    """Every row that there has been, and the keys of those that the data had last."""
    known, listed = dict[str, KnownRow](), set[str]()
    for revision in revisions:
        known |= {row.key: row for row in revision.rows}
        listed = (listed | {row.key for row in revision.rows}) - set(revision.removed)
    return known, listed


def _targets_of(rows: Iterable[KnownRow]) -> set[str]:
    """An empty one stands for a row whose target is not known, and so may be any."""
    return {target for row in rows for target in row.targets or [""]}


def _is_match(row: KnownRow, other: KnownRow, near: "Resemblance") -> bool:
    """A row whose text and target have both changed is more likely to be another row."""
    is_relabelled = row.targets and other.targets and set(row.targets).isdisjoint(other.targets)
    return near.cosine >= _RELABELLED if is_relabelled else near.overlap >= _SAME_ROW


def _is_near(row: KnownRow, other: KnownRow, near: "Resemblance", overlap: float) -> bool:
    is_long = min(len(row.words.split()), len(other.words.split())) >= _COPY_WORDS
    return is_long and near.overlap >= overlap and _is_match(row, other, near)


class RowMatcher:
    """Works out which earlier row each new row is.

    `placed` is the split ledger. `listed` are the keys of the rows that the data had last, and `stated` of those
    that the user has put in a split by hand.
    """

    def __init__(
        self,
        present: Mapping[str, KnownRow],
        known: Mapping[str, KnownRow],
        listed: Collection[str],
        placed: Mapping[str, Split],
        stated: Collection[str] = (),
    ) -> None:
        self._present, self._known, self._listed, self._placed, self._stated = present, known, listed, placed, stated
        self._new = [row for key, row in present.items() if key not in known]
        replaced = {key for row in known.values() for key in row.earlier}
        self._missing = {
            key: row
            for key, row in known.items()
            if key not in present and (key in listed or key not in replaced) and not present.keys() & row.earlier
        }
        self._origins: dict[str, list[KnownRow]] = {}
        self._doubtful: set[str] = set()

    def rows(self) -> dict[str, KnownRow]:
        """The present rows, each with the keys that it has had, and marked if it may be one that was seen."""
        if self._new:
            self._match_by_wording()
            self._match_by_id()
            self._match_by_resemblance()
        rows = {}
        for key, row in self._present.items():
            origins = [self._known[key]] if key in self._known else self._origins.get(key, [])
            earlier = {former for origin in origins for former in (origin.key, *origin.earlier)} - {key}
            doubtful = key in self._doubtful or any(origin.doubtful for origin in origins)
            rows[key] = row.model_copy(update={"earlier": sorted(earlier), "doubtful": doubtful})
        return rows

    def _is_exposed(self, row: KnownRow) -> bool:
        return row.doubtful or self._placed.get(row.key, "heldout") != "heldout"

    def _unmatched(self) -> list[KnownRow]:
        """A row can be new here and yet have a split, in an archive from before format 5. That one was not edited."""
        return [row for row in self._new if row.key not in self._origins and row.key not in self._placed]

    def _unexplained(self) -> dict[str, KnownRow]:
        found = {origin.key for origins in self._origins.values() for origin in origins}
        return {key: row for key, row in self._missing.items() if key not in found}

    def _match_by_wording(self) -> None:
        """This comes before ids: if the rows were numbered anew, the ids would put seen rows in held-out."""
        by_wording = defaultdict(list)
        for row in self._known.values():
            by_wording[row.wording].append(row)
        for row in self._new:
            same = by_wording[row.wording] if row.wording else []
            if row.key in self._placed:
                same = [other for other in same if other.key not in self._present]
            if same:
                self._origins[row.key] = same

    def _match_by_id(self) -> None:
        latest_last = sorted(self._known.values(), key=lambda row: row.key in self._listed)
        owners = {identifier: row for row in latest_last for identifier in row.ids}
        for row in self._unmatched():
            if same := [owners[identifier] for identifier in row.ids if identifier in owners]:
                self._origins[row.key] = same

    def _match_by_resemblance(self) -> None:
        new = self._unmatched()
        kept = [row for key, row in self._known.items() if key in self._present]
        earlier = [*self._unexplained().values(), *kept]
        if not new or not earlier:
            return
        from metaharness.tasks.matching import resemblances  # SciPy is slow to load

        keys = {row.key for row in new}
        unchanged = [row.words for row in self._present.values() if row.key not in keys]
        found = resemblances([row.words for row in new], [row.words for row in earlier], unchanged)
        nearest = {
            row.key: [(earlier[near.earlier], near) for near in nears] for row, nears in zip(new, found, strict=True)
        }
        self._pair_off(nearest)
        self._tie_copies(nearest)
        self._cast_doubt(nearest)

    def _pair_off(self, nearest: "_Nearest") -> None:
        """The closest pairs first. A row stays sealed only if no missing row that was seen is nearly as close."""
        pairs = [
            (key, other, near)
            for key, found in nearest.items()
            for other, near in found
            if other.key in self._missing and _is_match(self._present[key], other, near)
        ]
        taken = set()
        for key, other, match in sorted(pairs, key=lambda pair: (-pair[2].cosine, pair[0], pair[1].key)):
            if key in self._origins or other.key in taken:
                continue
            has_rival = any(
                rival.key in self._missing and self._is_exposed(rival) and near.shared >= _CLOSE_CALL * match.shared
                for rival, near in nearest[key]
            )
            if has_rival and not self._is_exposed(other):
                self._doubtful.add(key)
            elif key not in self._doubtful or self._is_exposed(other):
                taken.add(other.key)
                self._origins[key] = [other]

    def _tie_copies(self, nearest: "_Nearest") -> None:
        """A row that repeats one which is still there, such as in a wrapper, shares that row's split."""
        for row in self._unmatched():
            originals = [
                other
                for other, near in nearest[row.key]
                if other.key in self._present and _is_near(row, other, near, _COPY)
            ]
            if originals:
                self._origins[row.key] = originals

    def _cast_doubt(self, nearest: "_Nearest") -> None:
        """A seen row that has just gone, and that no new row resembles, may have been reworded beyond recognition.

        If a held-out row has gone so, a seen row with its target may have been paired with it by mistake.
        """
        lost = [row for key, row in self._unexplained().items() if key in self._listed]
        paired = [other for key in nearest for other in self._origins.get(key, ()) if self._is_exposed(other)]
        paired_targets = _targets_of(paired)
        lost = [row for row in lost if self._is_exposed(row) or not paired_targets.isdisjoint(_targets_of([row]))]
        lost_targets, lost_without_id = _targets_of(lost), _targets_of(row for row in lost if not row.ids)
        for row in self._unmatched():
            targets = lost_without_id if row.ids else lost_targets
            may_be_reworded = row.key not in self._stated and ("" in targets or not targets.isdisjoint(row.targets))
            if may_be_reworded or any(self._may_be(row, other, near) for other, near in nearest[row.key]):
                self._doubtful.add(row.key)

    def _may_be(self, row: KnownRow, other: KnownRow, near: "Resemblance") -> bool:
        """Whether a new row may be an edit of a row that was seen, or a copy of any row that has a split."""
        if other.key in self._missing:
            return self._is_exposed(other) and near.overlap >= _SUSPECT
        return (other.doubtful or other.key in self._placed) and _is_near(row, other, near, _NEAR_COPY)


def revision_of(
    rows: Mapping[str, KnownRow], known: Mapping[str, KnownRow], listed: Collection[str]
) -> Revision | None:
    """What has changed from the rows that are on record, if anything has."""
    changed = [row for key, row in rows.items() if key not in listed or known[key] != row]
    removed = sorted(key for key in listed if key not in rows)
    return Revision(rows=changed, removed=removed) if changed or removed else None
