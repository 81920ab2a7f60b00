"""The palimpsest and its baselines, run in this process."""

import json
import random
from functools import cache
from types import SimpleNamespace

from evals.palimpsest_layers import PALIMPSEST, guided, load, world_seed
from metaharness import Episode

task = PALIMPSEST.task
ACTIONS = PALIMPSEST.actions.ACTIONS


def new_world(number):
    return task.World(Episode(task.INPUT, world_seed(number)))


def recording(world):
    return [json.loads(line) for line in bytes(world.playback).splitlines()]


def run_harness(modules, number):
    world = new_world(number)
    link = SimpleNamespace(call=lambda name, **arguments: getattr(world, name)(**arguments))
    modules.harness.Harness(None).run(SimpleNamespace(input=task.INPUT, rng=random.Random(number), world=link))
    return world


def baseline(name="active_inference", **knobs):
    """Return a fresh copy of a baseline's modules, with these knobs set."""
    modules = load(f"baselines/{name}")
    assert set(knobs) <= set(vars(modules.harness))
    vars(modules.harness).update(knobs)
    return modules


@cache
def deep_actions():
    """Return the actions that, in world 0, grow every sense and open a region."""
    return guided(world_seed(0), 4)[1]


def deep_world():
    world = new_world(0)
    for action in deep_actions():
        world.act(action)
    return world
