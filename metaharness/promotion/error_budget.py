"""How much chance of a false promotion a look may take. Each held-out episode has 5% to spend in its whole life.

The nth look that uses an episode spends 1/(n+1) of what the episode has left. From a whole budget that comes to
5% / (n(n+1)), which sums to 5% over any number of looks. A look goes by the episode that can afford least.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass

from metaharness.core.records import Look, Rule

FALSE_PROMOTION_RATE = 0.05


@dataclass(frozen=True, order=True)
class Allowance:
    """`level` is the chance of a false promotion that a look may take, and it is look `ordinal` on its episodes."""

    level: float
    ordinal: int

    def following(self) -> "Allowance":
        """That of the next look on the same episodes."""
        return Allowance(self.level * self.ordinal / (self.ordinal + 2), self.ordinal + 1)

    def alpha(self, finalists: int, rule: Rule) -> float:
        """Finalists share the level evenly. With a margin each has two ways to win, and both must be paid for."""
        return self.level / (finalists if rule.margin is None else 2 * finalists)


FIRST = Allowance(FALSE_PROMOTION_RATE / 2, 1)


def allowance_of(look: Look) -> Allowance:
    """Before format 5 the level halved at each of a project's looks, whatever their episodes."""
    if look.level is None or look.ordinal is None:
        return Allowance(FALSE_PROMOTION_RATE / 2**look.number, 1 if look.fresh else look.number)
    return Allowance(look.level, look.ordinal)


def next_allowance(earlier: Iterable[tuple[Look, Set[str]]], marks: Set[str]) -> Allowance:
    """For a look at the episodes with these marks. `earlier` has every look so far, with its episodes' marks."""
    uses, spent = Counter[str](), defaultdict[str, float](float)
    for look, used in earlier:
        for mark in used & marks:
            uses[mark] += 1
            spent[mark] += allowance_of(look).level
    affordable = (Allowance((FALSE_PROMOTION_RATE - spent[mark]) / (n + 2), n + 1) for mark, n in uses.items())
    return min(affordable, default=FIRST)
