"""The active-inference baseline: its mathematics against pymdp's, and its behaviour."""

import copy
import itertools
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.palimpsest import ACTIONS, baseline, new_world

from metaharness.core.files.trees import read_tree
from metaharness.proposers.tuner.knobs import find_knobs

pytestmark = pytest.mark.unit

PLAIN = baseline()
KINDS = [action["do"] for action in ACTIONS]
engine, maths = PLAIN.engine, PLAIN.maths
# Its first line says how it was made.
HEAD, *CASES = map(json.loads, (Path(__file__).parents[1] / "data/pymdp.jsonl").read_text().splitlines())
chances = st.lists(st.floats(0.01, 1), min_size=3, max_size=3).map(lambda p: [x / sum(p) for x in p])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_it_computes_what_pymdp_does(case):
    model, pymdp = case["model"], case["pymdp"]
    factors = {
        f: engine.Factor(
            model["beliefs"][f],
            maths.Dirichlet(model["likelihoods"][f]),
            list(map(engine.Transition, model["sources"][f], map(maths.Dirichlet, model["transitions"][f]))),
            model["preferences"][f],
        )
        for f in range(3)
    }
    for step in pymdp["steps"]:
        values, taken = [engine.value(factors, policy) for policy in HEAD["policies"]], [step["action"]]
        assert_close(values, step["values"])
        assert_close(maths.policy_posterior(values, HEAD["precision"], model["habit"]), step["chances"])
        assert_close(engine.value(factors, taken, 1) - engine.value(factors, taken), step["novelty"])
        engine.update(factors, step["action"], step["outcomes"])
        assert_close([factor.belief for factor in factors.values()], step["beliefs"])
    assert_close([factor.likelihood.counts for factor in factors.values()], pymdp["likelihoods"])
    assert_close([[b.table.counts for b in factor.transitions] for factor in factors.values()], pymdp["transitions"])


@given(chances, chances, chances)
def test_a_belief_minimises_free_energy_which_bounds_surprise(prior, likelihood, rival):
    def free_energy(belief):
        return sum(q * math.log(q / (p * fit)) for q, p, fit in zip(belief, prior, likelihood, strict=True))

    least = free_energy(maths.posterior(prior, likelihood))
    assert_close(least, -math.log(np.dot(prior, likelihood)))
    assert free_energy(rival) >= least - 1e-12


def experienced(modules, ticks=30):
    world, chance = new_world(0), random.Random(0)
    agent = modules.harness.Agent(KINDS, world.observe())
    for action in chance.choices(range(len(ACTIONS)), k=ticks):
        agent.observe(action, world.act(ACTIONS[action]))
    return agent


@pytest.mark.parametrize("knobs", [{}, {"HORIZON": 2, "NOVELTY_PERCENT": 20, "COUPLING": True}])
def test_cloned_actions_get_equal_values(knobs):
    agent, count = experienced(baseline(**knobs)), len(ACTIONS)
    for factor in agent.factors.values():
        factor.transitions += copy.deepcopy(factor.transitions[::-1])
    agent.habit += agent.habit[::-1]
    for numbers in (agent.values(), agent.chances()):
        assert len(numbers) == 2 * count and len(set(numbers)) > 2
        assert_close(numbers, numbers[::-1])


def test_no_action_is_favoured_before_any_experience():
    assert_close(experienced(PLAIN, ticks=0).chances(), 1 / len(ACTIONS))


def test_with_its_features_off_it_is_the_plain_engine():
    agent = experienced(PLAIN)
    assert agent.values() == [engine.value(agent.factors, [action]) for action in range(len(ACTIONS))]
    assert all(b.source == name for name, factor in agent.factors.items() for b in factor.transitions)
    assert experienced(baseline(NOVELTY_PERCENT=5)).values() != agent.values()


def test_the_numbers_of_the_channels_mean_nothing_to_it():
    def renumbered(observation):
        return {str(28 - int(channel)): value for channel, value in reversed(observation.items())}

    world = new_world(1)
    agent, other = (PLAIN.harness.Agent(KINDS, view(world.observe())) for view in (dict, renumbered))
    for action in [*range(len(ACTIONS))] * 3:
        observation = world.act(ACTIONS[action])
        agent.observe(action, observation)
        other.observe(action, renumbered(observation))
    assert_close(agent.values(), other.values())


@pytest.mark.parametrize("coupling", [False, True])
def test_coupling_finds_the_channel_that_foretells(coupling):
    """Action 0 gives the preferred channel the value that channel 1 had, and action 1 that of channel 2."""
    chance, seen = random.Random(0), {"0": 1, "1": 0, "2": 0, "3": 0}
    agent = baseline(COUPLING=coupling).harness.Agent(["one", "other"], {"0": 1})
    agent.observe(0, seen)
    for action in itertools.islice(itertools.cycle([0, 1]), 80):
        seen = {"0": seen[str(action + 1)], **{channel: chance.choice([0, 1]) for channel in "123"}}
        agent.observe(action, seen)
    assert [b.source for b in agent.factors["0"].transitions] == (["1", "2"] if coupling else ["0", "0"])
    if coupling:
        agent.observe(0, {"0": seen["1"], "1": 0, "2": 1, "3": 0})
        assert agent.chances()[1] > 0.9


def test_what_it_learns_of_an_action_holds_for_those_of_its_kind_only():
    agent = PLAIN.harness.Agent(["walk", "walk", "wait"], {"0": 1})
    for action, level in [(0, 0), (2, 1)]:
        agent.observe(action, {"0": level})
    taken, same_kind, other_kind = agent.values()
    assert taken == same_kind < other_kind


def test_the_tuner_finds_its_knobs():
    knobs = find_knobs(read_tree(Path(PLAIN.harness.__file__).parent))
    assert " ".join(knob.name for knob in knobs) == "PRECISION PREFERENCE STEADINESS HORIZON NOVELTY_PERCENT COUPLING"
