"""The order in which a racing proposal makes its runs."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from itertools import zip_longest

from metaharness.evaluation.data import Run, TaskData
from metaharness.evaluation.training import SMOKE_EPISODES
from metaharness.tasks.splits import Item


def order_runs(data: TaskData, episodes: Sequence[str], failed: Container[str]) -> list[Run]:
    """Return every search run. `episodes` has the most telling first, and the leader `failed` on some with an error.

    Groups take turns, since a group's episodes tell much the same. So do datasets, since each counts the same. The
    first runs are the smoke runs, so they avoid the episodes on which a sound harness is known to fail.
    """
    by_id = {item.id: item for item in data.splits.items["search"]}
    items = _take_turns([by_id[episode] for episode in episodes], lambda item: item.unit)
    items = _take_turns(items, data.dataset_of)
    smoke = sorted(items, key=lambda item: item.id in failed)[:SMOKE_EPISODES]
    smoke_ids = {item.id for item in smoke}
    items = smoke + [item for item in items if item.id not in smoke_ids]

    # A mean is known best from one trial of many episodes, but a pass rate needs all the trials of each.
    together_from = SMOKE_EPISODES if data.scale.pass_rate else len(items)
    trial_by_trial = [(item, trial) for trial in range(data.trials) for item in items[:together_from]]
    episode_by_episode = [(item, trial) for item in items[together_from:] for trial in range(data.trials)]
    return trial_by_trial + episode_by_episode


def _take_turns(items: Sequence[Item], kind_of: Callable[[Item], str]) -> list[Item]:
    """Return the first item of each kind, then the second of each, and so on."""
    by_kind = defaultdict(list)
    for item in items:
        by_kind[kind_of(item)].append(item)
    return [item for turn in zip_longest(*by_kind.values()) for item in turn if item]
