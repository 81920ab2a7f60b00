"""Optional structure learning: which channel, if not its own, best foretells a factor under each action."""

from __future__ import annotations

from math import log

from engine import Factor, Transition
from maths import Dirichlet, Table

FLAT = 0.3  # the prior count of a table between two channels
MARGIN = 3.0  # the log evidence by which another channel must lead: some 20 channels compete


class Coupling:
    """Keeps a table for every pair of channels, and the evidence for it: how well it predicted before it counted."""

    def __init__(self, own_prior: Table) -> None:
        self._own_prior = own_prior
        self._counts: dict[tuple[str, int, str], Table] = {}
        self._leads: dict[tuple[str, int, str], float] = {}

    def update(self, name: str, factor: Factor, action: int, before: dict[str, int], outcome: int) -> None:
        fits = {source: self._count(name, action, source, level, outcome) for source, level in before.items()}
        leads = {}
        for source, fit in fits.items():
            key = name, action, source
            leads[source] = self._leads[key] = self._leads.get(key, -MARGIN * (source != name)) + fit - fits[name]
        best = max(leads, key=leads.__getitem__)
        if best != factor.transitions[action].source:
            factor.transitions[action] = Transition(best, Dirichlet(self._counts[name, action, best]))

    def _count(self, name: str, action: int, source: str, level: int, outcome: int) -> float:
        key = name, action, source
        if key not in self._counts:
            self._counts[key] = [list(row) if source == name else [FLAT] * len(row) for row in self._own_prior]
        row = self._counts[key][level]
        fit = log(row[outcome] / sum(row))
        row[outcome] += 1
        return fit
