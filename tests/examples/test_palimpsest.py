"""The palimpsest's world: its laws, its layers, and what it lets through."""

import hashlib
import itertools
import json
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.palimpsest import ACTIONS, PALIMPSEST, baseline, deep_world, new_world, recording, run_harness, task
from support.project import Project

from evals.palimpsest_blind import Route, mean_score
from evals.palimpsest_decoder import decoded
from evals.palimpsest_layers import DIG, PULSE, REST, ROOT, guided, hidden, means, shuffled, step, world_seed
from metaharness import Episode

Simulation, Channels = PALIMPSEST.simulation.Simulation, PALIMPSEST.channels.Channels
seeds = st.binary(min_size=16, max_size=16).map(bytes.hex)
plans = st.lists(st.sampled_from(ACTIONS), min_size=20, max_size=80)


def totals(simulation):
    body, region, ledger = simulation.body, simulation.region, simulation.ledger
    energy = region.food() + body.energy + body.built() + ledger["burnt"] + ledger["rotted"] - ledger["food_opened"]
    return energy, region.water() + body.hydration + ledger["evaporated"] - ledger["water_opened"]


def assert_conserved(simulation, actions):
    start = totals(simulation)
    for action in actions:
        simulation.advance(action)
        body, cell = simulation.body, simulation.region.cells[simulation.body.place]
        assert totals(simulation) == start
        assert all(0 <= n <= 1000 for n in (body.energy, body.hydration, body.integrity, cell.solvent))
        assert cell.nutrient >= 0


@settings(max_examples=20)
@given(seeds, plans)
def test_energy_and_water_are_conserved(seed, actions):
    assert_conserved(Simulation(seed), actions)


def test_they_are_conserved_through_growth_collapse_and_a_new_region():
    simulation = Simulation(world_seed(3))
    assert_conserved(simulation, guided(world_seed(3), 4)[1])
    assert len(simulation.body.senses) == 8 and simulation.region.number and simulation.ledger["collapse"]


@settings(max_examples=8)
@given(seeds, plans)
def test_a_seed_reproduces_its_trace(seed, actions):
    first, second, other = (task.World(Episode(None, s)) for s in (seed, seed, f"{int(seed, 16) ^ 1:032x}"))
    assert first.observe() != other.observe()
    assert [first.act(action) for action in actions] == [second.act(action) for action in actions]
    assert bytes(first.playback) == bytes(second.playback)


def test_a_trace_is_the_same_on_every_machine():
    sent = json.dumps([line["data"]["sent"] for line in recording(deep_world())[1:]])
    assert hashlib.sha256(sent.encode()).hexdigest()[:16] == "e764879434198b11"


def test_each_world_has_its_own_map():
    maps = [Channels(world_seed(number), scrambled=False).numbers for number in range(200)]
    assert all(sorted(numbers.values()) == list(range(29)) for numbers in maps)
    assert len({tuple(numbers) for numbers in maps}) == 200
    assert len({numbers["energy"] for numbers in maps}) == 29


def test_scrambling_changes_values_and_loses_nothing():
    curves = []
    for number in range(8):
        channels = Channels(world_seed(number), scrambled=True)
        curves.append([value for n in range(0, 1001, 10) for value in channels.encode({"energy": n}).values()])
    assert all(sorted(set(curve)) in (curve, curve[::-1]) for curve in curves)
    assert {(curve[0], curve[-1]) for curve in curves} == {(0, 1), (1, 0)} and len({c[30] for c in curves}) == 8


def test_senses_come_in_order_and_only_from_foraged_energy():
    body = Simulation(world_seed(0)).body
    assert [body.grow(0), body.grow(1), body.energy] == [None, None, 400]
    for bud, order in enumerate(["chemotactile plume spectral seam_coherence", "proprioception tomography"]):
        for sense in [*order.split(), None]:
            body.energy, built = 1000, body.built()
            assert body.grow(bud) == sense and (body.energy < 1000) == bool(sense)
            assert body.built() - built == 1000 - body.energy


def disturb(region, layer):
    for cell in region.cells.values():
        cell.humus += layer == "chemotactile"
        cell.support -= layer == "tomography"
    region.age += layer == "spectral"
    region.seam = PALIMPSEST.region.moved(region.seam, layer == "seam_coherence", 0)


@pytest.mark.parametrize("sense", ["chemotactile", "tomography", "spectral", "seam_coherence"])
def test_a_layer_is_invisible_without_its_sense(sense):
    for senses, seen in (([], False), ([sense], True)):
        simulation = Simulation(world_seed(1))
        simulation.body.senses += senses
        before = PALIMPSEST.senses.read_signals(simulation.body, simulation.region)
        disturb(simulation.region, sense)
        assert (PALIMPSEST.senses.read_signals(simulation.body, simulation.region) != before) == seen


def test_every_layer_can_be_reached_and_pays():
    layers = contact, material, causal, spectral, seam = [means(6, depth) for depth in range(5)]
    assert all(lower["score"] < higher["score"] for lower, higher in itertools.pairwise(layers))
    assert material["foraged"] > 1.3 * contact["foraged"]
    assert causal["collapse"] < 0.5 * material["collapse"]
    assert spectral["surge"] < 0.3 * causal["surge"]
    assert (spectral["opened"], seam["opened"]) == (0, 1)


@pytest.mark.parametrize("view", [hidden, shuffled])
def test_the_guide_fails_without_its_observations(view):
    assert means(6, 4, view)["score"] < 0.15


def test_perceiving_beats_a_blind_route_and_leaves_room_above():
    def mean(name):
        modules = baseline(name)
        return fmean(task.score(run_harness(modules, number).simulation) for number in range(10))

    seed = mean("active_inference")
    assert seed > 1.4 * mean("blind_spiral") > 1.4 * mean("random_actions")
    assert fmean(decoded(number)["score"] for number in range(3)) > 2 * seed


def test_the_bundled_blind_route_is_the_searched_one_and_chores_do_not_help_it():
    best, worlds = Route("spiral", first_rests=5, rests=8), range(30)
    bundled = baseline("blind_spiral").harness.route()
    assert list(itertools.islice(bundled, 400)) == list(itertools.islice(best.actions(), 400))
    with_chores = [mean_score(replace(best, chore=chore).actions(), worlds) for chore in ("dig", "pulse", "grow")]
    assert max(with_chores) < 1.05 * mean_score(best.actions(), worlds) < 0.17


def test_a_sense_earns_nothing_by_itself():
    simulation = Simulation(world_seed(0))
    simulation.body.energy = 1000
    assert all(simulation.body.grow(bud) for bud in (0, 0, 0, 0, 1, 1))
    assert task.score(simulation) == 0


def test_the_seam_opens_only_in_its_place_and_time():
    simulation = Simulation(world_seed(2))
    region, body = simulation.region, simulation.body
    for at_seam, ready in ((False, True), (True, False), (True, True)):
        body.place = PALIMPSEST.region.moved(region.seam, not at_seam, 0)
        while region.seam_ready() != ready:
            region.age += 1
        simulation.advance(PULSE)
        assert simulation.region.number == (at_seam and ready)


def test_the_score():
    grade = task.grade(None, None, deep_world())
    assert [grade[name] for name in ("score", "layers", "senses", "ran_out_of")] == [1, 5, 6, None]
    assert task.grade(None, "I lasted", new_world(0))["score"] == 0
    world = new_world(0)
    while world.act(DIG):
        pass
    ended = bytes(world.playback)
    assert world.act(REST) == world.observe() == {} and bytes(world.playback) == ended
    assert task.grade(None, None, world)["ran_out_of"] == "energy"


def malformed():
    odd = [None, True, False, -1, 4, 10**30, 0.0, 1.0, float("nan"), "", "0", "north", [0], [3, 4], {"x": 1}, {}]
    yield from odd
    yield from ([action] for action in ACTIONS)
    yield from (json.dumps(action) for action in ACTIONS)
    yield from ({key: value} for action in ACTIONS for key, value in action.items() if len(action) > 1)
    yield from (action | {key: value} for action in ACTIONS for key in action for value in odd)
    chance = random.Random(0)
    while True:
        x, y = chance.randrange(20), chance.randrange(12)
        absolute = chance.choice([{"x": x, "y": y}, {"to": [x, y]}, {"heading": x % 4}, {"region": y}])
        yield chance.choice([*ACTIONS, {"do": "step"}, {"do": "goto"}]) | absolute


def test_600_malformed_actions_are_rejected():
    world, untouched, messages = new_world(3), new_world(3), []
    for _, action in zip(range(600), malformed(), strict=False):
        with pytest.raises(ValueError) as refusal:
            world.act(action)
        messages.append(str(refusal.value))
    assert messages == messages[:1] * 600 and not list(PALIMPSEST.verify.token_scan(messages[0]))
    assert world.act(step(1)) == untouched.act(step(1)) and bytes(world.playback) == bytes(untouched.playback)


def test_no_chance_comes_from_the_mersenne_twister():
    sources = "".join(path.read_text() for path in (ROOT / "tasks/palimpsest").glob("*.py"))
    assert not re.search(r"^\s*(import|from) (random|numpy)", sources, re.M)


def test_the_example_keeps_its_seeds_from_harness_and_proposer(tmp_path):
    Project(tmp_path).run("init", "p", "--example", "palimpsest")
    project = Project(tmp_path / "p")
    config = (project.root / "metaharness.toml").read_text().replace("30, heldout = 100", "2, heldout = 2")
    project.write("metaharness.toml", f'{config}\n[sandbox]\nkind = "process"\n')
    seeds = [world_seed(number) for number in range(4)]
    project.write("seeds.txt", "\n".join(seeds))
    project.run("search", "--candidates", 0)
    project.run("workspace", "desk")
    shown = [path for top in (project.root / "desk", project.state / "search") for path in top.rglob("*")]
    text = b"".join(path.read_bytes() for path in shown if path.is_file()).decode(errors="replace").lower()
    assert '"act"' in text and [seed for seed in seeds if seed[:12] in text or str(int(seed, 16)) in text] == []
    assert "scent_ahead" not in text and (project.root / "random_actions/harness.py").exists()

    (episode,), _ = project.rows("SELECT episode FROM episodes")
    playback = project.run("trace", "seed", episode, "--playback").stdout
    project.write("trace.json", project.run("trace", "seed", episode, "--format", "json").stdout)
    alone = shutil.copy(project.root / "verify.py", tmp_path)
    command = [sys.executable, "-I", "-S", alone, "--trace", project.root / "trace.json"]
    done = subprocess.run(command, input=playback, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("VERIFIED")
    assert json.loads(playback.partition("\n")[0])["data"]["seed"] in seeds
