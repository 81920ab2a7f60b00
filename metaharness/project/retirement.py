"""`retire`: takes sealed episodes out of service, and lets unseen ones take their places. It spends nothing."""

from dataclasses import dataclass, replace

from metaharness.archive import database
from metaharness.archive.lock import locked
from metaharness.core.errors import UserError
from metaharness.core.records import SEALED, Retirement
from metaharness.core.trees import Tree
from metaharness.evaluation.bench import Setting
from metaharness.evaluation.splitting import record_splits, splits_of
from metaharness.project.state import Project
from metaharness.tasks.splits import Item, TooFewEpisodesError, retirement_of

_ADD_ROWS = "Add rows that no proposer has seen to the data, or to the held-out file, and run it again."


@dataclass(frozen=True)
class Retired:
    """How many episodes were retired, and how many of those held out now no look has used."""

    count: int
    heldout: int
    unused: int


def retire(project: Project, *, leaked: bool) -> Retired:
    """The held-out episodes that looks have used or, with `leaked`, the sealed ones that a proposer can read."""
    task = project.task()
    shown = project.shown_files(task, project.seeds(task)) if leaked else {}
    with locked(project.layout, "retire"):
        before = project.setting(task, project.limits())
        after = _without_leaked(before, shown) if leaked else _without_used(before)
        record_splits(after.archive, after.splits)
        database.publish(after.archive)
    retired = {mark for record in after.splits.retirements for mark in record.marks}
    count = sum(not item.marks.isdisjoint(retired) for split in SEALED for item in before.splits.items[split])
    heldout = after.splits.items["heldout"]
    return Retired(count, len(heldout), len(heldout) - len(_used(after)))


def _used(setting: Setting) -> list[Item]:
    marks = setting.archive.used_marks()
    return [item for item in setting.splits.items["heldout"] if not item.marks.isdisjoint(marks)]


def _without(setting: Setting, retirements: list[Retirement]) -> Setting:
    try:
        return replace(setting, splits=splits_of(setting.task, setting.config.task, setting.archive, retirements))
    except TooFewEpisodesError:
        raise UserError("too few sealed episodes would be left, so none is retired", _ADD_ROWS) from None


def _without_used(setting: Setting) -> Setting:
    """Retiring cannot be undone, so it must not leave a held-out split that can show nothing."""
    used = _used(setting)
    if not used:
        return setting
    after = _without(setting, [retirement_of(used, "used")])
    left, least = len(after.splits.items["heldout"]), len(used) // 2
    if left < least:
        problem = f"only {left} unused episodes could replace the {len(used)} that looks have used, so none is retired"
        raise UserError(problem, f"It takes at least {least}. {_ADD_ROWS}")
    return after


def _without_leaked(setting: Setting, shown: Tree) -> Setting:
    """An episode that takes a retired one's place may be quoted too."""
    retirements: list[Retirement] = []
    while leaks := [*setting.seal_check.in_files(shown), *setting.seal_check.in_archive(setting.archive)]:
        retirements.append(retirement_of((leak.item for leak in leaks), "leaked"))
        setting = _without(setting, retirements)
    return setting
