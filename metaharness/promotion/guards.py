"""The user's conditions on a promotion that are not about the score."""

from metaharness.core.records import Rule, Totals


def _measure(name: str, totals: Totals) -> float | None:
    if name == "error_rate":
        return totals.failed / max(1, totals.episodes - totals.unavailable)
    value: float | None = getattr(totals, name)
    return value


def broken_guards(rule: Rule, ours: Totals, incumbent: Totals) -> str:
    """A guard such as "1.5x" is a multiple of the incumbent's. What was not measured cannot pass."""
    broken = []
    for name, stated in rule.guards.items():
        value, base = _measure(name, ours), _measure(name, incumbent)
        limit = float(stated.removesuffix("x")) * (base or 0) if isinstance(stated, str) else stated
        if value is None:
            broken.append(f"{name} is not known")
        elif value > limit * (1 + 1e-9):
            broken.append(f"{name} is {value:.4g}, over {limit:.4g}")
    return "; ".join(broken)


def is_thrifty(rule: Rule, ours: Totals, incumbent: Totals) -> bool:
    """Whether it saves enough to be promoted as no worse and cheaper."""
    cost, base = _measure(rule.cost, ours), _measure(rule.cost, incumbent)
    return rule.margin is not None and cost is not None and bool(base) and cost <= (1 - rule.saving) * (base or 0)
