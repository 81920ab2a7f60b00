"""Records what pymdp computes for seeded random models, for the tests of the active-inference baseline.

    python evals/pymdp_cases.py > tests/data/pymdp.jsonl

Run it in an environment of its own, with `pip install inferactively-pymdp==1.0.4`, which brings JAX. It imports
nothing from metaharness.

Each model has three hidden factors with three levels each, and one observation for each factor. pymdp plans, infers and
learns on it for three steps, with random actions and outcomes. Tables are written with a row for each condition, which
is the transpose of pymdp's layout.
"""

import itertools
import json
import random
from importlib.metadata import version
from typing import Any

import jax  # type: ignore[import-not-found]
from pymdp import control, inference, learning, maths  # type: ignore[import-not-found]

CASES = 10
STEPS = 3
PRECISION = 2.0  # pymdp's gamma
FACTORS = range(3)
LEVELS = range(3)
ACTIONS = range(3)
POLICIES = list(itertools.product(ACTIONS, repeat=2))

# The factors that each observation depends on, and those that each factor's next level may depend on.
LIKELIHOOD_DEPENDENCIES = [[factor] for factor in FACTORS]
TRANSITION_DEPENDENCIES = [list(FACTORS) for _ in FACTORS]


def make_model(rng: random.Random, *, coupled: bool) -> dict[str, Any]:
    """Return a random model. Its likelihoods and transitions are Dirichlet counts.

    `sources[factor][action]` is the factor whose present level decides the next level of `factor` under `action`. It is
    `factor` itself unless the model is `coupled`.
    """

    def counts() -> list[float]:
        return [round(rng.lognormvariate(0, 1.5) + 0.01, 2) for _ in LEVELS]

    return {
        "beliefs": [rng.sample([0.1, 0.25, 0.65], len(LEVELS)) for _ in FACTORS],
        "likelihoods": [[counts() for _ in LEVELS] for _ in FACTORS],
        "transitions": [[[counts() for _ in LEVELS] for _ in ACTIONS] for _ in FACTORS],
        "sources": [[rng.choice(FACTORS) if coupled else factor for _ in ACTIONS] for factor in FACTORS],
        "preferences": [[round(rng.uniform(-4, 0), 2) for _ in LEVELS] for _ in FACTORS],
        "habit": [rng.randint(1, 30) for _ in POLICIES],
    }


class PymdpAgent:
    """Holds a model as pymdp's arrays, and steps it with pymdp's functions. The comments give pymdp's names."""

    def __init__(self, model: dict[str, Any]) -> None:
        self.beliefs = _transposed(model["beliefs"])  # qs
        self.likelihood_counts = _transposed(model["likelihoods"])  # pA
        self.transition_counts = _transposed(model["transitions"])  # pB
        self._preferences = _transposed(model["preferences"])  # C
        self._habit = jax.numpy.array(model["habit"]) / sum(model["habit"])  # E
        self._sources = model["sources"]

    def step(self, action: int, outcomes: list[int]) -> dict[str, Any]:
        """Evaluate the policies, then take `action`, observe `outcomes` and learn. Return what pymdp computed."""
        likelihoods = [maths.dirichlet_expected_value(counts) for counts in self.likelihood_counts]  # A
        transitions = [_dense_transitions(self.transition_counts[f], self._sources[f]) for f in FACTORS]  # B
        chances, values = self._evaluate_policies(likelihoods, transitions)

        actions = [action] * len(FACTORS)
        predicted = control.compute_expected_state(self.beliefs, transitions, actions, TRANSITION_DEPENDENCIES)
        source_beliefs = [self.beliefs[self._sources[factor][action]] for factor in FACTORS]
        novelty = self._novelty(action, predicted, source_beliefs)

        observed = [jax.nn.one_hot(outcome, len(LEVELS)) for outcome in outcomes]
        self.beliefs = inference.run_factorized_fpi(
            likelihoods, observed, predicted, LIKELIHOOD_DEPENDENCIES, num_iter=16
        )
        self._learn(action, observed, source_beliefs)
        return {
            "action": action,
            "outcomes": outcomes,
            "values": values.tolist(),
            "chances": chances.tolist(),
            "novelty": novelty.tolist(),
            "beliefs": jax.numpy.array(self.beliefs).tolist(),
        }

    def _evaluate_policies(self, likelihoods: list[Any], transitions: list[Any]) -> Any:
        """Return each policy's probability, and its negative expected free energy. An action applies to all factors."""
        policies = jax.numpy.array([[[action] * len(FACTORS) for action in policy] for policy in POLICIES])
        return control.update_posterior_policies(
            policies,
            self.beliefs,
            likelihoods,
            transitions,
            self._preferences,
            self._habit,
            None,  # pA and pB are left out, so the values have no term for novelty.
            None,
            LIKELIHOOD_DEPENDENCIES,
            TRANSITION_DEPENDENCIES,
            gamma=PRECISION,
        )

    def _novelty(self, action: int, predicted: list[Any], source_beliefs: list[Any]) -> Any:
        """Return the information that the action is expected to give about the transitions."""
        total = 0
        for factor in FACTORS:
            weights = maths.spm_wnorm(self.transition_counts[factor][..., action], exact_param_info_gain=False)
            total += predicted[factor] @ weights @ source_beliefs[factor]
        return -total

    def _learn(self, action: int, observed: list[Any], source_beliefs: list[Any]) -> None:
        """Update the Dirichlet counts. pymdp expects an axis for time, which `[None]` adds."""
        taken = jax.nn.one_hot(action, len(ACTIONS))[None]
        for factor in FACTORS:
            belief = self.beliefs[factor][None]
            self.likelihood_counts[factor], _ = learning.update_obs_likelihood_dirichlet_m(
                self.likelihood_counts[factor], observed[factor][None], [belief], [0]
            )
            self.transition_counts[factor], _ = learning.update_state_transition_dirichlet_f(
                self.transition_counts[factor], taken, [belief, source_beliefs[factor][None]]
            )


def _transposed(tables: list[Any]) -> list[Any]:
    return [jax.numpy.array(table).T for table in tables]


def _dense_transitions(counts: Any, sources: list[int]) -> Any:
    """Return a factor's transitions with pymdp's axes: its next level, every factor's present level, and the action."""
    probabilities = maths.dirichlet_expected_value(counts)
    levels = len(LEVELS)
    full_shape = [levels] * (1 + len(FACTORS))
    tables = []
    for action in ACTIONS:
        present_axes = [levels if factor == sources[action] else 1 for factor in FACTORS]
        table = probabilities[..., action].reshape(levels, *present_axes)
        tables.append(jax.numpy.broadcast_to(table, full_shape))
    return jax.numpy.stack(tables, axis=-1)


def record(model: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    """Return what pymdp computes at each step, and the counts that it has learned by the end."""
    agent = PymdpAgent(model)
    steps = []
    for _ in range(STEPS):
        action = rng.choice(ACTIONS)
        outcomes = [rng.choice(LEVELS) for _ in FACTORS]
        steps.append(agent.step(action, outcomes))
    return {
        "steps": steps,
        "likelihoods": [counts.T.tolist() for counts in agent.likelihood_counts],
        "transitions": [counts.T.tolist() for counts in agent.transition_counts],
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    made_by = f"evals/pymdp_cases.py, with inferactively-pymdp {version('inferactively-pymdp')}, in 64-bit floats"
    print(json.dumps({"made_by": made_by, "policies": POLICIES, "precision": PRECISION}))
    for number in range(CASES):
        rng = random.Random(number)
        model = make_model(rng, coupled=number % 2 == 1)
        print(json.dumps({"model": model, "pymdp": record(model, rng)}, separators=(",", ":")))


if __name__ == "__main__":
    main()
