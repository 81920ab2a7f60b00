"""The user's conditions on a promotion that are not about the score: cost, speed and the rate of errors."""

from metaharness.core.records import Rule, Totals

_ROUNDING = 1e-9  # a value that is over its limit by no more than this share still passes


def broken_guards(rule: Rule, ours: Totals, incumbent: Totals) -> str:
    """Describe the guards that a candidate with the totals `ours` breaks. The text is empty if it breaks none.

    A guard such as "1.5x" is a multiple of the incumbent's value. What was not measured cannot pass.
    """
    broken = []
    for name, guard in rule.guards.items():
        limit = _limit_of(guard, _measure(name, incumbent))
        value = _measure(name, ours)
        if value is None:
            broken.append(f"{name} is not known")
        elif value > limit * (1 + _ROUNDING):
            broken.append(f"{name} is {value:.4g}, over {limit:.4g}")
    return "; ".join(broken)


def saves_enough(rule: Rule, ours: Totals, incumbent: Totals) -> bool:
    """Return whether a candidate is cheap enough to be promoted as no worse and cheaper. The rule needs a margin."""
    our_cost = _measure(rule.cost, ours)
    their_cost = _measure(rule.cost, incumbent)
    if rule.margin is None or our_cost is None or not their_cost:
        return False
    return our_cost <= (1 - rule.saving) * their_cost


def _limit_of(guard: float | str, incumbents_value: float | None) -> float:
    if isinstance(guard, str):
        return float(guard.removesuffix("x")) * (incumbents_value or 0)
    return guard


def _measure(name: str, totals: Totals) -> float | None:
    if name == "error_rate":
        return totals.failed / max(1, totals.episodes - totals.unavailable)
    value: float | None = getattr(totals, name)
    return value
