"""Seeded, stratified splits, held in place by an append-only ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from metaharness.config import DatasetConfig, TaskConfig
from metaharness.errors import UserError
from metaharness.records import SEALED, Episode, Placement, Split, digest
from metaharness.tasks.base import Case, Task, normalise

# Where a unit has been in several splits, the first of these wins. Held-out is last: exposure is for good.
_PRECEDENCE: tuple[Split, ...] = ("search", "train", "selection", "heldout")
MIN_UNITS = 2


@dataclass(frozen=True)
class Item:
    """An episode in its split. `id` hashes its content, `key` seeds its rng, `unit` is its group."""

    episode: Episode
    id: str
    key: str
    unit: str
    dataset: str = ""  # where there are several


@dataclass
class Splits:
    items: dict[Split, list[Item]] = field(default_factory=lambda: {split: [] for split in _PRECEDENCE})
    placements: list[Placement] = field(default_factory=list)  # what the ledger does not have yet
    notices: list[str] = field(default_factory=list)
    parts: dict[str, "Splits"] = field(default_factory=dict)  # the datasets that `items` is made of
    transfer: dict[str, "Splits"] = field(default_factory=dict)  # those that are held back


@dataclass
class _Unit:
    """Episodes that are tied together by an equal input or a shared group."""

    items: list[Item]
    keys: set[str]


def _identifier(episode: Episode) -> str:
    more = [episode.shown, episode.kept] if isinstance(episode, Case) else []
    return digest(episode.input, episode.target, episode.group, *more)[:12]


def _keys(task: Task, episode: Episode, one_input: bool, dataset: str) -> list[str]:
    """What ties an episode to others and to the ledger. The first is its own."""
    if isinstance(episode, Case) and episode.name:  # a folder stays in its split if it is edited, or else renamed
        return [digest(normalise(episode.input), episode.shown), digest("folder", episode.name)]
    # A world stays in its split if the instruction is reworded. That key sorts last, so it names and orders no unit.
    keys = [f"world-{digest(episode.target)}"] if one_input else [digest(normalise(episode.input))]
    if task.has_world:
        keys.insert(0, digest(normalise(episode.input), episode.target))
    return keys if episode.group is None else [*keys, digest(f"group{dataset}", normalise(episode.group))]


def _units(task: Task, dataset: str) -> list[_Unit]:
    # Where all worlds have the same input it is an instruction, and the target is what tells them apart.
    one_input = task.has_world and len({digest(normalise(episode.input)) for episode in task.episodes}) == 1
    distinct = {(_identifier(episode), episode.split): episode for episode in task.episodes}
    tied = [
        (Item(episode, identifier, keys[0], keys[0]), keys)
        for (identifier, _), episode in sorted(distinct.items(), key=lambda pair: pair[0][0])
        for keys in [_keys(task, episode, one_input, dataset)]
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
        units[root(item.key)].items.append(replace(item, unit=root(item.key)[:12]))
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
        raise UserError(problem, "Lower `sizes` under [task], or add episodes.")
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


def split_episodes(
    task: Task,
    config: TaskConfig,
    ledger: Iterable[Placement],
    imported: Callable[[Episode], bool] = lambda _: False,
    dataset: str = "",
) -> Splits:
    """`imported` tells the episodes that a proposer can read in imported transcripts, which cannot be held out."""
    if config.datasets:
        return _split_datasets(task, config, list(ledger), imported)
    recorded = {key: placement.split for placement in ledger for key in placement.keys}
    units, result = _units(task, dataset), Splits()
    fresh_keys: dict[Split, list[str]] = defaultdict(list)

    def place(unit: _Unit, split: Split, items: list[Item]) -> None:
        result.items[split] += [replace(item, episode=replace(item.episode, split=split)) for item in items]
        fresh_keys[split] += sorted(key for key in unit.keys if recorded.get(key) != split)

    def is_known(unit: _Unit) -> bool:
        return any(imported(item.episode) for item in unit.items)

    distinct = sum(len(unit.items) for unit in units)
    if repeats := len(task.episodes) - distinct:
        result.notices.append(f"{repeats} episodes repeat another exactly; each is used once.")
    unplaced, left_out = [], 0
    for unit in units:
        before = _first(recorded.get(key) for key in unit.keys)
        stated = _first(item.episode.split for item in unit.items)
        if stated is None and before is None:
            unplaced.append(unit)
        elif stated is None and before is not None:
            place(unit, before, unit.items)
        elif stated is not None:
            exposed = stated in SEALED and (is_known(unit) if before is None else _first([before, stated]) != stated)
            kept = [] if exposed else [item for item in unit.items if item.episode.split == stated]
            left_out += len(unit.items) - len(kept)
            if kept:
                place(unit, stated, kept)
    if left_out:
        result.notices.append(
            f"{left_out} episodes are left out, because their input or group is, or was, in another split or an import."
        )
    if any(episode.split is None for episode in task.episodes):
        targets = _targets(config, distinct)
        for unit in _interleaved(unplaced, task, config.split_seed):
            short = [name for name in targets if len(result.items[name]) < targets[name]]
            if split := next((name for name in short if name not in SEALED or not is_known(unit)), None):
                place(unit, split, unit.items)
        if recorded and any(len(result.items[name]) < targets[name] for name in _PRECEDENCE if name != "train"):
            result.notices.append("A split is smaller than `sizes` asks: episodes stay where they were first put.")
    _finish(result, task)
    result.placements = [Placement(split=split, keys=keys) for split, keys in fresh_keys.items() if keys]
    return result


def _split_datasets(
    task: Task, config: TaskConfig, ledger: list[Placement], imported: Callable[[Episode], bool]
) -> Splits:
    """They share the ledger, so that an input which a proposer sees in one is not held out in another."""

    def split(dataset: DatasetConfig) -> Splits:
        found = split_episodes(
            task.datasets[dataset.name], config.narrowed(dataset), ledger + whole.placements, imported, dataset.name
        )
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


def _finish(result: Splits, task: Task) -> None:
    for split, items in result.items.items():
        if split != "train" and (items or split != "selection") and len({item.unit for item in items}) < MIN_UNITS:
            problem = f"the {split} split has fewer than {MIN_UNITS} distinct inputs or groups"
            raise UserError(problem, "Add episodes, or change `sizes` under [task].", where=task.files[0])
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
