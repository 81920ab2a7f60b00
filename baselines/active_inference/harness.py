"""Active inference on numbered channels, with no language model, no reward, and no idea what a channel means.

Each channel is cut into levels and gets a hidden state of its own. The one thing that the agent takes for granted is
that a body starts as it ought to be: it prefers each channel of its first observation to stay as it was then.
Actions with the same verb, such as the four steps, share one table of transitions, so that it learns within a lifetime.
"""

from __future__ import annotations

from typing import Any, Literal

from coupling import Coupling
from engine import Factor, Transition, update, value
from maths import LEVELS, Dirichlet, Table, Vector, policy_posterior

PRECISION: Literal[1, 2, 4] = 4  # of the choice among policies
PREFERENCE: Literal[4, 8, 16, 32] = 16  # nats against an outcome that is two levels from a channel's first
STEADINESS: Literal[1, 2, 4] = 2  # the prior count for a state staying as it is
HORIZON: Literal[1, 2] = 1  # a policy is one action, held for this many ticks

# Optional features, all off.
NOVELTY_PERCENT: Literal[0, 5, 20] = 0  # also value what an action would teach about the transitions
COUPLING = False  # learn which other channel foretells a preferred one

CHANGE = 0.02  # the prior count for each other state
CLARITY = 10_000.0  # the prior count for a channel showing its state, against 1 for each other level
HABIT = 20.0  # the prior count for each policy


def leaning(same: float, other: float) -> Table:
    return [[same if row == column else other for column in range(LEVELS)] for row in range(LEVELS)]


def levels(observation: dict[str, float]) -> dict[str, int]:
    return {name: min(LEVELS - 1, int(amount * LEVELS)) for name, amount in observation.items()}


class Agent:
    def __init__(self, kinds: list[str], observation: dict[str, float]) -> None:
        """`kinds` has a label for each action. Actions with the same label share what is learned about them."""
        self._kinds = kinds
        self.factors: dict[str, Factor] = {}
        self.habit = [HABIT] * len(kinds)
        self._first = self._last = levels(observation)
        self._coupling = Coupling(leaning(STEADINESS, CHANGE)) if COUPLING else None
        self._add_factors()

    def values(self) -> Vector:
        return [value(self.factors, [action] * HORIZON, NOVELTY_PERCENT / 100) for action in range(len(self.habit))]

    def chances(self) -> Vector:
        return policy_posterior(self.values(), PRECISION, self.habit)

    def observe(self, action: int, observation: dict[str, float]) -> None:
        before, self._last = self._last, levels(observation)
        self.habit[action] += 1
        update(self.factors, action, self._last)
        if self._coupling:
            for name in self._first:
                self._coupling.update(name, self.factors[name], action, before, self._last[name])
        self._add_factors()

    def _add_factors(self) -> None:
        """A new channel gets a factor, which expects to be seen nearly as it is and to stay as it is."""
        for name, level in self._last.items():
            if name not in self.factors:
                strength = PREFERENCE / (LEVELS - 1) if name in self._first else 0
                flat = [1 / LEVELS] * LEVELS
                shared = {kind: Transition(name, Dirichlet(leaning(STEADINESS, CHANGE))) for kind in self._kinds}
                self.factors[name] = Factor(
                    belief=flat,
                    likelihood=Dirichlet(leaning(CLARITY, 1)),
                    transitions=[shared[kind] for kind in self._kinds],
                    preference=[-strength * abs(other - level) for other in range(LEVELS)],
                )
                self.factors[name].perceive(flat, level)


class Harness:
    def __init__(self, ctx: Any) -> None:
        pass

    def run(self, episode: Any) -> None:
        actions = episode.input["actions"]
        agent = Agent([action["do"] for action in actions], episode.world.call("observe"))
        while True:
            (action,) = episode.rng.choices(range(len(actions)), agent.chances())
            observation = episode.world.call("act", action=actions[action])
            if not observation:
                return
            agent.observe(action, observation)
