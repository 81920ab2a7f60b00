"""Seeded, stratified splits, held in place by an append-only ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Literal

from metaharness.core.config import DatasetConfig, TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.records import SEALED, Episode, Placement, Retirement, Revision, Split, digest
from metaharness.tasks.base import Case, Task, normalise
from metaharness.tasks.history import History, row_key

# Where a unit has been in several splits, the first of these wins. Held-out is last: exposure is for good.
_PRECEDENCE: tuple[Split, ...] = ("search", "train", "selection", "heldout")
MIN_UNITS = 2
_MARK = 12  # characters of a key
_WORTH_A_STUDY = 0.1  # of all rows; fewer new ones wait, as any that join train set every score aside
_NO_HISTORY = History()
_TOO_FEW = "Add episodes, or change `sizes` under [task]."
_DOUBT = (
    "new or edited episodes are not held out, as they may be rows that a proposer has seen. "
    "An `id` column under [task], named before the data changes, settles that."
)
_AFTER_DOUBT = "Add other episodes, undo the change, or start a new project."


class TooFewEpisodesError(UserError):
    """A split has too few episodes to compare harnesses on."""


@dataclass(frozen=True)
class Item:
    """An episode in its split. `id` hashes its content, `key` seeds its rng, `unit` is its group.

    `marks` are the hashes that identify its group, now and before any edit. A look records those that it used.
    """

    episode: Episode
    id: str
    key: str
    unit: str
    dataset: str = ""  # where there are several
    marks: frozenset[str] = field(default=frozenset(), compare=False)


@dataclass
class Splits:
    """`placements`, `revision` and `retirements` are what the archive does not have on record yet."""

    items: dict[Split, list[Item]] = field(default_factory=lambda: {split: [] for split in _PRECEDENCE})
    placements: list[Placement] = field(default_factory=list)
    revision: Revision | None = None
    retirements: list[Retirement] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    parts: dict[str, "Splits"] = field(default_factory=dict)  # the datasets that `items` is made of
    transfer: dict[str, "Splits"] = field(default_factory=dict)  # those that are held back


@dataclass
class _Unit:
    """Episodes that are tied together by an equal input or a shared group."""

    items: list[Item]
    keys: set[str]

    @property
    def marks(self) -> frozenset[str]:
        return frozenset([*(key[:_MARK] for key in self.keys), *(item.id for item in self.items)])


def _identifier(episode: Episode) -> str:
    more = [episode.shown, episode.kept] if isinstance(episode, Case) else []
    return digest(episode.input, episode.target, episode.group, *more)[:12]


def _is_folder(episode: Episode) -> bool:
    return isinstance(episode, Case) and bool(episode.name)


def _has_one_input(task: Task) -> bool:
    """Where all worlds have the same input it is an instruction, and the target is what tells them apart."""
    return task.has_world and len({row_key(episode) for episode in task.episodes}) == 1


def known_by_input(task: Task) -> list[Episode]:
    """The episodes that only their input tells apart. A folder has its name, and a world its seed."""
    return [] if _has_one_input(task) else [episode for episode in task.episodes if not _is_folder(episode)]


def _keys(task: Task, episode: Episode, one_input: bool, dataset: str, history: History) -> list[str]:
    """What ties an episode to others and to the ledger. The first is its own."""
    if isinstance(episode, Case) and episode.name:  # a folder stays in its split if it is edited, or else renamed
        return [digest(normalise(episode.input), episode.shown), digest("folder", episode.name)]
    # A world stays in its split if the instruction is reworded. That key sorts last, so it names and orders no unit.
    keys = [f"world-{digest(episode.target)}"] if one_input else [row_key(episode)]
    if row := history.rows.get(keys[0]):
        keys += row.earlier
    if task.has_world:
        keys.insert(0, digest(normalise(episode.input), episode.target))
    return keys if episode.group is None else [*keys, digest(f"group{dataset}", normalise(episode.group))]


def _units(task: Task, dataset: str, history: History) -> list[_Unit]:
    one_input = _has_one_input(task)
    distinct = {(_identifier(episode), episode.split): episode for episode in task.episodes}
    tied = [
        (Item(episode, identifier, keys[0], keys[0]), keys)
        for (identifier, _), episode in sorted(distinct.items(), key=lambda pair: pair[0][0])
        for keys in [_keys(task, episode, one_input, dataset, history)]
    ]
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for _, keys in tied:
        low, *rest = sorted(set(map(root, keys)))
        parents.update(dict.fromkeys(rest, low))
    units: dict[str, _Unit] = defaultdict(lambda: _Unit([], set()))
    for item, keys in tied:
        units[root(item.key)].items.append(replace(item, unit=root(item.key)[:_MARK]))
        units[root(item.key)].keys.update(keys)
    return list(units.values())


def _targets(config: TaskConfig, total: int) -> dict[Split, int]:
    def count(size: float | None, default: int) -> int:
        return default if size is None else size if isinstance(size, int) else round(size * total)

    sizes = config.sizes
    selection = count(sizes.selection, 0)
    # These episodes are few and dear, and seldom serve as examples.
    if config.kind in ("command", "harbor") or config.seeds:
        spare = total - selection - count(sizes.train, 0)
        heldout = count(sizes.heldout, min(200, max(0, spare - count(sizes.search, spare // 2))))
        search = count(sizes.search, min(100, max(0, spare - heldout)))
    else:
        heldout = count(sizes.heldout, min(200, round((total - selection) * 0.4)))
        search = count(sizes.search, min(100, round((total - selection) * 0.3)))
    if heldout + search + selection > total:
        problem = f"`sizes` asks for {search} search and {heldout + selection} held-out episodes, and there are {total}"
        raise TooFewEpisodesError(problem, "Lower `sizes` under [task], or add episodes.")
    train = 0 if config.seeds else count(sizes.train, total)
    return {"heldout": heldout, "search": search, "selection": selection, "train": train}


def _interleaved(units: list[_Unit], task: Task, seed: int) -> list[_Unit]:
    """An order in which every stretch has each stratum in proportion."""
    strata = defaultdict(list)
    for unit in sorted(units, key=lambda unit: digest(seed, min(unit.keys))):
        strata[task.stratum(unit.items[0].episode)].append(unit)
    ranked = []
    for name, members in strata.items():
        phase = int(digest(seed, name), 16) / 2**64
        ranked += [((index + phase) / len(members), unit) for index, unit in enumerate(members)]
    return [unit for _, unit in sorted(ranked, key=lambda pair: pair[0])]


def _first(splits: Iterable[Split | None]) -> Split | None:
    present = set(splits)
    return next((split for split in _PRECEDENCE if split in present), None)


class _Placer:
    """Puts one dataset's units in their splits: where they were before, where the user says, or where there is room."""

    def __init__(
        self,
        task: Task,
        config: TaskConfig,
        ledger: Iterable[Placement],
        shown: Callable[[Episode], bool],
        history: History,
    ) -> None:
        self._task, self._config, self._shown, self._history = task, config, shown, history
        self._recorded = {key: placement.split for placement in ledger for key in placement.keys}
        self._fresh_keys: dict[Split, list[str]] = defaultdict(list)
        self._result = Splits()
        self._tied_to_train: list[_Unit] = []  # new episodes that share a group or a wording with train's
        self._doubted = 0  # episodes that would have been sealed, but may have been seen

    def split(self, units: list[_Unit]) -> Splits:
        result = self._result
        if repeats := len(self._task.episodes) - sum(len(unit.items) for unit in units):
            result.notices.append(f"{repeats} episodes repeat another exactly; each is used once.")
        serving = [unit for unit in units if not self._is_retired(unit)]
        unplaced = self._place_known(serving)
        if any(episode.split is None for episode in self._task.episodes):
            self._place_new(unplaced, sum(len(unit.items) for unit in units))
        if self._doubted:
            result.notices.append(f"{self._doubted} {_DOUBT}")
        _finish(result, self._task, f"{self._doubted} {_DOUBT} {_AFTER_DOUBT}" if self._doubted else _TOO_FEW)
        result.placements = [Placement(split=split, keys=keys) for split, keys in self._fresh_keys.items() if keys]
        return result

    def _before(self, unit: _Unit) -> Split | None:
        return _first(self._recorded.get(key) for key in unit.keys)

    def _is_retired(self, unit: _Unit) -> bool:
        """The user may still put a retired episode in train or search."""
        home = _first([self._before(unit), *(item.episode.split for item in unit.items)])
        return home not in ("train", "search") and not unit.marks.isdisjoint(self._history.retired)

    def _is_doubtful(self, unit: _Unit) -> bool:
        rows = self._history.rows
        return any(rows[key].doubtful for key in unit.keys if key in rows)

    def _may_be_sealed(self, unit: _Unit) -> bool:
        if self._is_doubtful(unit):
            self._doubted += len(unit.items)
            return False
        return not any(self._shown(item.episode) for item in unit.items)

    def _place(self, unit: _Unit, split: Split, items: list[Item]) -> None:
        marks, rows = unit.marks, self._history.rows
        if split in SEALED and self._is_doubtful(unit):  # its group is sealed already, and goes on without it
            doubtful = {key for key in unit.keys if key in rows and rows[key].doubtful}
            unseen = [item for item in items if row_key(item.episode) not in doubtful]
            self._doubted += len(items) - len(unseen)
            items = unseen
        placed = [replace(item, episode=replace(item.episode, split=split), marks=marks) for item in items]
        self._result.items[split] += placed
        self._fresh_keys[split] += sorted(key for key in unit.keys if self._recorded.get(key) != split)

    def _place_known(self, units: list[_Unit]) -> list[_Unit]:
        """Returns the units that neither the ledger nor the user has a split for."""
        unplaced, left_out = [], 0
        for unit in units:
            before, stated = self._before(unit), _first(item.episode.split for item in unit.items)
            if stated is None:
                if before is None:
                    unplaced.append(unit)
                elif before == "train":
                    self._place_in_train(unit)
                else:
                    self._place(unit, before, unit.items)
                continue
            kept = [item for item in unit.items if item.episode.split == stated]
            if stated in SEALED:
                is_unseen = self._may_be_sealed(unit) if before is None else _first([before, stated]) == stated
                kept = kept if is_unseen else []
            left_out += len(unit.items) - len(kept)
            if kept:
                self._place(unit, stated, kept)
        if left_out:
            self._result.notices.append(
                f"{left_out} episodes are left out, because their input or group is, or was, in another split, "
                "an import or a candidate's files."
            )
        return unplaced

    def _place_in_train(self, unit: _Unit) -> None:
        """Episodes that were added to it are set apart, as they may have to wait."""
        added = [item for item in unit.items if self._is_addition(item)]
        if added:
            self._tied_to_train.append(_Unit(added, unit.keys))
        if len(added) < len(unit.items):
            kept = [item for item in unit.items if not self._is_addition(item)]
            self._place(_Unit(kept, unit.keys - {item.key for item in added}), "train", kept)

    def _is_addition(self, item: Item) -> bool:
        """Whether its row is new, and takes the place of no row that was edited."""
        rows = self._history.rows
        row = rows.get(item.key)
        return row is not None and row.key not in self._recorded and all(key in rows for key in row.earlier)

    def _place_new(self, units: list[_Unit], total: int) -> None:
        items, targets, spare = self._result.items, _targets(self._config, total), []
        for unit in _interleaved(units, self._task, self._config.split_seed):
            short = [name for name in targets if name != "train" and len(items[name]) < targets[name]]
            if any(name in SEALED for name in short) and not self._may_be_sealed(unit):
                short = [name for name in short if name not in SEALED]
            if short:
                self._place(unit, short[0], unit.items)
            else:
                spare.append(unit)
        if self._recorded and any(len(items[name]) < targets[name] for name in _PRECEDENCE if name != "train"):
            self._result.notices.append(
                "A split is smaller than `sizes` asks: episodes stay where they were first put."
            )
        if len(items["train"]) >= targets["train"]:
            spare = []
        for unit in self._joining_train(spare, total):
            if len(items["train"]) < targets["train"] or self._before(unit) == "train":
                self._place(unit, "train", unit.items)

    def _joining_train(self, spare: list[_Unit], total: int) -> list[_Unit]:
        """Of the new units that no other split needs, those that do not wait."""
        items, notices = self._result.items, self._result.notices
        if not items["train"] or isinstance(self._config.sizes.train, int):
            return self._tied_to_train + spare
        wanted = sum(not item.marks.isdisjoint(self._history.used) for item in items["heldout"])
        reserved, joining = 0, list(self._tied_to_train)
        for unit in spare:
            if reserved < wanted and not self._is_doubtful(unit):
                reserved += len(unit.items)
            else:
                joining.append(unit)
        if reserved:
            notices.append(
                f"{reserved} new episodes are kept unseen, to replace the {wanted} held-out ones that looks have used. "
                "`metaharness retire` makes the exchange."
            )
        count, enough = sum(len(unit.items) for unit in joining), ceil(_WORTH_A_STUDY * total)
        if 0 < count < enough and not self._fresh_keys["train"]:
            notices.append(
                f"{count} new episodes wait, so that the scores on record still count. They join train once there are "
                f"{enough}, or at once if `train` in `sizes` is {len(items['train']) + count}."
            )
            return []
        return joining


def retirement_of(items: Iterable[Item], cause: Literal["used", "leaked"]) -> Retirement:
    return Retirement(cause=cause, marks=sorted({mark for item in items for mark in item.marks}))


def split_episodes(
    task: Task,
    config: TaskConfig,
    ledger: Iterable[Placement],
    shown: Callable[[Episode], bool] = lambda _: False,
    history: History = _NO_HISTORY,
    dataset: str = "",
) -> Splits:
    """`shown` tells the episodes that a proposer can read somewhere, which cannot be held out."""
    if config.datasets:
        splits = _split_datasets(task, config, list(ledger), shown, history)
    else:
        splits = _Placer(task, config, ledger, shown, history).split(_units(task, dataset, history))
    splits.revision = history.revision
    return splits


def _split_datasets(
    task: Task, config: TaskConfig, ledger: list[Placement], shown: Callable[[Episode], bool], history: History
) -> Splits:
    """They share the ledger, so that an input which a proposer sees in one is not held out in another."""

    def split(dataset: DatasetConfig) -> Splits:
        own, placed = task.datasets[dataset.name], ledger + whole.placements
        found = split_episodes(own, config.narrowed(dataset), placed, shown, history, dataset.name)
        for name, items in found.items.items():
            found.items[name] = [replace(i, id=digest(dataset.name, i.id)[:12], dataset=dataset.name) for i in items]
        return found

    whole, searched = Splits(), [dataset for dataset in config.datasets if not dataset.transfer]
    for dataset in searched * 2:  # a later one may state that what an earlier one held out is to be seen
        whole.parts[dataset.name] = split(dataset)
        whole.placements += whole.parts[dataset.name].placements
    whole.transfer = {dataset.name: split(dataset) for dataset in config.datasets if dataset.transfer}
    for name, items in whole.items.items():
        items += [item for part in whole.parts.values() for item in part.items[name]]
        items.sort(key=lambda item: "" if name == "train" else item.id)
    whole.notices = [f"{name}: {n}" for name, part in (whole.parts | whole.transfer).items() for n in part.notices]
    return whole


def _finish(result: Splits, task: Task, fix: str) -> None:
    for split, items in result.items.items():
        if split != "train" and (items or split != "selection") and len({item.unit for item in items}) < MIN_UNITS:
            problem = f"the {split} split has fewer than {MIN_UNITS} distinct inputs or groups"
            raise TooFewEpisodesError(problem, fix, where=task.files[0])
        items.sort(key=lambda item: item.id)
    if any(episode.split == "train" for episode in task.episodes):
        # A train split that the user laid out is streamed to a learner in the user's order.
        position = {_identifier(episode): i for i, episode in enumerate(task.episodes)}
        result.items["train"].sort(key=lambda item: position[item.id])


def near_duplicate_notes(counts: dict[str, int]) -> list[str]:
    return [
        f"{count} {split.replace('heldout', 'held-out')} episodes are near-duplicates of train or search episodes, "
        "which flatters a harness that remembers. A `group` column keeps such rows in one split."
        for split, count in counts.items()
    ]
