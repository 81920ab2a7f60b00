"""Beliefs, their update, and the value of a policy. Actions are only numbers here, so none can be favoured."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from maths import LEVELS, Dirichlet, Vector, dot, entropy, posterior


@dataclass
class Transition:
    """How a factor's next state follows from the present state of `source`, which is itself unless it is coupled."""

    source: str
    table: Dirichlet


@dataclass
class Factor:
    """A hidden state, with the one channel that shows it."""

    belief: Vector
    likelihood: Dirichlet  # A
    transitions: list[Transition]  # B, for each action
    preference: Vector  # C, the log-preferences over outcomes
    ambiguity: Vector = field(init=False)  # H(o | s)

    def __post_init__(self) -> None:
        self.ambiguity = list(map(entropy, self.likelihood.rows))

    def perceive(self, prior: Vector, outcome: int) -> None:
        self.belief = posterior(prior, [row[outcome] for row in self.likelihood.rows])
        self.likelihood.add(self.belief, [float(outcome == n) for n in range(LEVELS)])
        self.ambiguity = list(map(entropy, self.likelihood.rows))


def update(factors: dict[str, Factor], action: int, outcomes: dict[str, int]) -> None:
    """Perceive what followed an action, and count it."""
    before = {name: factor.belief for name, factor in factors.items()}
    for name, factor in factors.items():
        transition = factor.transitions[action]
        factor.perceive(transition.table.predict(before[transition.source]), outcomes[name])
        transition.table.add(before[transition.source], factor.belief)


def value(factors: dict[str, Factor], policy: Sequence[int], novelty_gain: float = 0) -> float:
    """Negative expected free energy, summed over factors and steps."""
    beliefs, total = {name: factor.belief for name, factor in factors.items()}, 0.0
    for action in policy:
        before, beliefs = beliefs, {}
        for name, factor in factors.items():
            transition = factor.transitions[action]
            states = beliefs[name] = transition.table.predict(before[transition.source])
            outcomes = factor.likelihood.predict(states)
            epistemic = entropy(outcomes) - dot(states, factor.ambiguity)
            pragmatic = dot(outcomes, factor.preference)
            total += epistemic + pragmatic
            if novelty_gain:
                total += novelty_gain * transition.table.novelty(before[transition.source], states)
    return total
