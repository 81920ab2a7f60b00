"""Decides whether a change passes `check`, from its search results and the baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from metaharness.archive.results import Results
from metaharness.archive.store import Archive
from metaharness.archive.totals import total
from metaharness.core.records import Result, Rule, Totals
from metaharness.promotion.guards import broken_guards
from metaharness.report import phrases
from metaharness.report.behaviour import paired_behaviour, scored_pairs
from metaharness.report.views import Row

_JITTER = 0.1  # seconds an episode, by which a busy machine can slow the same code


class Verdict(StrEnum):
    IDENTICAL = "identical"
    NOT_SHOWN_WORSE = "not_shown_worse"
    BASELINE_DOES_NOT_LOAD = "baseline_does_not_load"
    WORSE = "worse"
    BREAKS_GUARD = "breaks_guard"
    DOES_NOT_LOAD = "does_not_load"
    FAILS_EVERY_EPISODE = "fails_every_episode"
    UNAVAILABLE = "unavailable"
    OUT_OF_BUDGET = "out_of_budget"

    @property
    def status(self) -> Literal["passed", "failed", "undecided"]:
        if self in (Verdict.IDENTICAL, Verdict.NOT_SHOWN_WORSE, Verdict.BASELINE_DOES_NOT_LOAD):
            return "passed"
        return "undecided" if self in (Verdict.UNAVAILABLE, Verdict.OUT_OF_BUDGET) else "failed"


@dataclass(frozen=True)
class Decision:
    """`error` is the message behind a verdict that has one, and `behaviour` is the comparison as `diff` has it.

    `inherited_guards` are exceeded too, but the change is no higher on them than the baseline.
    """

    verdict: Verdict
    error: str = ""
    behaviour: Row | None = None
    broken_guards: list[str] = field(default_factory=list)
    inherited_guards: list[str] = field(default_factory=list)


def all_failed(results: Results) -> bool:
    """Say whether every run ended in an error or a timeout, as those of a program that cannot start do."""
    return bool(results) and all(result.status in ("error", "timeout") for result in results.values())


def decide(archive: Archive, rule: Rule, old: Results, new: Results) -> Decision:
    """Compare the runs that both sides have a score for. Each side has a result for every run."""
    pairs = scored_pairs(old, new)
    if _too_few(len(pairs), len(new), rule):
        return _unavailable([*old.values(), *new.values()], len(new) - len(pairs), len(new))
    behaviour = paired_behaviour(archive, pairs)
    baseline = total([result for result, _ in pairs], archive.scale)
    change = total([result for _, result in pairs], archive.scale)
    broken, inherited = [], []
    for name, limit in rule.guards.items():
        excess = broken_guards(Rule(guards={name: limit}), change, baseline)
        if excess and _has_risen(name, change, baseline, behaviour):
            broken.append(excess)
        elif excess:
            inherited.append(excess)
    if phrases.finding(behaviour) == "worse":
        verdict = Verdict.WORSE
    else:
        verdict = Verdict.BREAKS_GUARD if broken else Verdict.NOT_SHOWN_WORSE
    return Decision(verdict, behaviour=behaviour, broken_guards=broken, inherited_guards=inherited)


def decide_alone(archive: Archive, rule: Rule, new: Results, error: str) -> Decision:
    """Decide where the baseline does not load, with `error`. Only the guards that are amounts can apply."""
    change = total(list(new.values()), archive.scale)
    if _too_few(change.episodes - change.unavailable, change.episodes, rule):
        return _unavailable(list(new.values()), change.unavailable, change.episodes)
    amounts = {name: limit for name, limit in rule.guards.items() if not isinstance(limit, str)}
    broken = broken_guards(Rule(guards=dict(amounts)), change, change)
    if broken:
        return Decision(Verdict.BREAKS_GUARD, broken_guards=[broken])
    return Decision(Verdict.BASELINE_DOES_NOT_LOAD, error)


def _too_few(scored: int, runs: int, rule: Rule) -> bool:
    return scored == 0 or runs - scored > runs * rule.max_unavailable


def _unavailable(results: Sequence[Result], lacking: int, runs: int) -> Decision:
    cause = next(result.error for result in results if result.score is None)
    problem = f"{lacking} of {runs} runs were unavailable, which is more than `max_unavailable` allows: {cause}"
    return Decision(Verdict.UNAVAILABLE, f"{problem}\nRun the same command again to fill them in.")


def _has_risen(name: str, change: Totals, baseline: Totals, behaviour: Row) -> bool:
    """Equal requests share a kept reply, so of the guarded measures only time differs between equal harnesses."""
    if name == "seconds":
        return bool((behaviour["seconds"]["low"] or 0) > _JITTER)
    return bool(broken_guards(Rule(guards={name: "1x"}), change, baseline))
