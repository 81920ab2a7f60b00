"""Decides whether a change passes `check`, from its search results and the baseline's."""

from collections.abc import Sequence

from metaharness.archive.pairs import scored_pairs
from metaharness.archive.storage.results import Results
from metaharness.archive.store import Archive
from metaharness.archive.totals import compute_totals
from metaharness.core.guards import broken_guards
from metaharness.core.records import Result, Rule, Scale, Totals
from metaharness.report.builders.behaviour import compare_pairs
from metaharness.report.types import BehaviourDiff, CheckDecision, CheckVerdict

_TIMING_NOISE = 0.1  # seconds per episode by which a busy machine can slow down the same code


def all_failed(results: Results, scale: Scale) -> bool:
    """Say whether every run failed and earned nothing, as happens when a program cannot start."""
    return bool(results) and all(result.has_failed and result.score == scale.failure for result in results.values())


def decide(archive: Archive, rule: Rule, old: Results, new: Results) -> CheckDecision:
    """Compare the change's results (`new`) with the baseline's (`old`). Each side has a result for every run."""
    pairs = scored_pairs(old, new, archive.scale)
    if _too_many_unavailable(rule, scored=len(pairs), runs=len(new)):
        return _undecided([*old.values(), *new.values()], unavailable=len(new) - len(pairs), runs=len(new))

    behaviour = compare_pairs(archive, pairs)
    baseline = compute_totals([pair.a for pair in pairs], archive.scale)
    change = compute_totals([pair.b for pair in pairs], archive.scale)
    broken = []
    inherited = []
    for measure, limit in rule.guards.items():
        excess = broken_guards(Rule(guards={measure: limit}), change, baseline)
        if not excess:
            continue
        if _has_risen(measure, change, baseline, behaviour):
            broken.append(excess)
        else:
            inherited.append(excess)

    if behaviour.finding == "worse":
        verdict = CheckVerdict.WORSE
    elif broken:
        verdict = CheckVerdict.BREAKS_GUARD
    else:
        verdict = CheckVerdict.NOT_SHOWN_WORSE
    return CheckDecision(verdict, behaviour=behaviour, broken_guards=broken, inherited_guards=inherited)


def decide_alone(archive: Archive, rule: Rule, new: Results, error: str) -> CheckDecision:
    """Decide when the baseline fails to load with `error`. A guard such as "1.5x" needs a baseline, and is skipped."""
    change = compute_totals(list(new.values()), archive.scale)
    if _too_many_unavailable(rule, scored=change.episodes - change.unavailable, runs=change.episodes):
        return _undecided(list(new.values()), unavailable=change.unavailable, runs=change.episodes)
    absolute_guards = {measure: limit for measure, limit in rule.guards.items() if not isinstance(limit, str)}
    if broken := broken_guards(Rule(guards=dict(absolute_guards)), change, change):
        return CheckDecision(CheckVerdict.BREAKS_GUARD, broken_guards=[broken])
    return CheckDecision(CheckVerdict.BASELINE_DOES_NOT_LOAD, error)


def _too_many_unavailable(rule: Rule, *, scored: int, runs: int) -> bool:
    return scored == 0 or runs - scored > runs * rule.max_unavailable


def _undecided(results: Sequence[Result], *, unavailable: int, runs: int) -> CheckDecision:
    cause = next(result.error for result in results if result.score is None)
    problem = f"{unavailable} of {runs} runs were unavailable, which is more than `max_unavailable` allows: {cause}"
    return CheckDecision(CheckVerdict.UNAVAILABLE, f"{problem}\nRun the same command again to fill them in.")


def _has_risen(measure: str, change: Totals, baseline: Totals, behaviour: BehaviourDiff) -> bool:
    """Say whether the change raised a guarded measure above the baseline's.

    Equal requests share a cached reply, so time is the only measure that differs by chance between equal harnesses.
    """
    if measure == "seconds":
        least_slowdown = behaviour.seconds.low
        return least_slowdown is not None and least_slowdown > _TIMING_NOISE
    return bool(broken_guards(Rule(guards={measure: "1x"}), change, baseline))
