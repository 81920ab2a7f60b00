"""Records what pymdp computes for seeded random models, for the tests of the active-inference baseline.

    python evals/pymdp_cases.py > tests/data/pymdp.jsonl

Run it in an environment of its own, with `pip install inferactively-pymdp==1.0.4`, which brings JAX. It imports
nothing of ours. Tables are written with a row for each condition, which is the transpose of pymdp's.
"""

import itertools
import json
import random
from importlib.metadata import version
from typing import Any

import jax  # type: ignore[import-not-found]
from pymdp import control, inference, learning, maths  # type: ignore[import-not-found]

CASES, STEPS, PRECISION = 10, 3, 2.0
FACTORS, LEVELS, ACTIONS = range(3), range(3), range(3)
POLICIES = list(itertools.product(ACTIONS, repeat=2))
array, hot = jax.numpy.array, jax.nn.one_hot


def make_model(chance: random.Random, *, coupled: bool) -> dict[str, Any]:
    def counts() -> list[float]:
        return [round(chance.lognormvariate(0, 1.5) + 0.01, 2) for _ in LEVELS]

    return {
        "beliefs": [chance.sample([0.1, 0.25, 0.65], 3) for _ in FACTORS],
        "likelihoods": [[counts() for _ in LEVELS] for _ in FACTORS],
        "transitions": [[[counts() for _ in LEVELS] for _ in ACTIONS] for _ in FACTORS],
        "sources": [[chance.choice(FACTORS) if coupled else f for _ in ACTIONS] for f in FACTORS],
        "preferences": [[round(chance.uniform(-4, 0), 2) for _ in LEVELS] for _ in FACTORS],
        "habit": [chance.randint(1, 30) for _ in POLICIES],
    }


def over_all_factors(counts: Any, sources: list[int]) -> Any:
    """A factor's B as pymdp wants it: next state, each factor's present state, action."""
    tables = maths.dirichlet_expected_value(counts)
    spread = [tables[..., a].reshape(3, *(3 if f == sources[a] else 1 for f in FACTORS)) for a in ACTIONS]
    return jax.numpy.stack([jax.numpy.broadcast_to(table, (3, 3, 3, 3)) for table in spread], axis=-1)


def run(model: dict[str, Any], chance: random.Random) -> dict[str, Any]:
    qs, c, p_a, p_b = (
        [array(item).T for item in model[name]] for name in ("beliefs", "preferences", "likelihoods", "transitions")
    )
    sources, habit = model["sources"], array(model["habit"]) / sum(model["habit"])
    own, every = [[f] for f in FACTORS], [list(FACTORS)] * len(FACTORS)
    policies = array([[[action] * len(FACTORS) for action in policy] for policy in POLICIES])
    steps = []
    for _ in range(STEPS):
        a = [maths.dirichlet_expected_value(counts) for counts in p_a]
        b = [over_all_factors(p_b[f], sources[f]) for f in FACTORS]
        chances, values = control.update_posterior_policies(
            policies, qs, a, b, c, habit, None, None, own, every, gamma=PRECISION
        )
        action, outcomes = chance.choice(ACTIONS), [chance.choice(LEVELS) for _ in FACTORS]
        prior = control.compute_expected_state(qs, b, [action] * len(FACTORS), every)
        given, seen = [qs[sources[f][action]] for f in FACTORS], [hot(outcome, 3) for outcome in outcomes]
        gains = [maths.spm_wnorm(counts[..., action], exact_param_info_gain=False) for counts in p_b]
        novelty = -sum(prior[f] @ gains[f] @ given[f] for f in FACTORS)
        qs = inference.run_factorized_fpi(a, seen, prior, own, num_iter=16)
        for f in FACTORS:
            p_a[f], _ = learning.update_obs_likelihood_dirichlet_m(p_a[f], seen[f][None], [qs[f][None]], [0])
            joint = [qs[f][None], given[f][None]]
            p_b[f], _ = learning.update_state_transition_dirichlet_f(p_b[f], hot(action, 3)[None], joint)
        results = {"values": values, "chances": chances, "novelty": novelty, "beliefs": array(qs)}
        steps.append({"action": action, "outcomes": outcomes} | {name: x.tolist() for name, x in results.items()})
    return {"steps": steps, "likelihoods": [x.T.tolist() for x in p_a], "transitions": [x.T.tolist() for x in p_b]}


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    made_by = f"evals/pymdp_cases.py, with inferactively-pymdp {version('inferactively-pymdp')}, in 64-bit floats"
    print(json.dumps({"made_by": made_by, "policies": POLICIES, "precision": PRECISION}))
    for number in range(CASES):
        chance = random.Random(number)
        model = make_model(chance, coupled=number % 2 == 1)
        print(json.dumps({"model": model, "pymdp": run(model, chance)}, separators=(",", ":")))


if __name__ == "__main__":
    main()
