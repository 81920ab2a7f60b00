"""Measures what each layer of senses is worth in the palimpsest, and prints a table of docs/examples/palimpsest.md.

    python -m evals.palimpsest_layers [--worlds 100]

A scripted guide plays each world five times, and each time it grows, and pays for, the senses of one more layer. The
guide is told which signal each channel carries, which no harness is. Otherwise it acts only on its observations.
Two more rows show what is left of the whole guide when those observations are hidden or shuffled.
"""

import argparse
import hashlib
import importlib
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from metaharness.tasks.python.task_file import fresh_imports

Action = dict[str, Any]
Signals = dict[str, int]  # by name, from 0 to 1,000; a signal is absent until the body has its sense
View = Callable[[Signals, str], Signals]  # what the guide is shown, given the true signals and the world's seed

ROOT = Path(__file__).parents[1]
SENSES_BY_LAYER = [(), ("chemotactile", "plume"), ("proprioception", "tomography"), ("spectral",), ("seam_coherence",)]
BANDS = ("band_fast", "band_middle", "band_slow")
SCENTS = ("scent_ahead", "scent_right", "scent_behind", "scent_left")  # in the order of the turns that face them

REST: Action = {"do": "rest"}
DIG: Action = {"do": "dig"}
PULSE: Action = {"do": "pulse"}

# The world's rules, as docs/examples/palimpsest.md gives them.
FULL_SIGNAL = 1000
SURGE_LEVEL = 600  # There is a surge while every band is above this.
ENERGY_LEFT_AFTER_GROWING = 400
STANDING_LOAD = 0.15  # the strain that a tick adds, as a share of the cavity signal
DIGGING_LOAD = 0.3

# The guide's own choices.
WORTHWHILE_NUTRIENT = 250
SATED_ENERGY = 950
STRONG_SCENT = 300
FAINT_SCENT = 5
CHANCE_OF_GOING_STRAIGHT = 0.8


def load(folder: str) -> Any:
    """Import the modules of a folder, which import each other by their bare names, and return them as attributes."""
    paths = sorted((ROOT / folder).glob("*.py"))
    with fresh_imports(paths[0]):
        return SimpleNamespace(**{path.stem: importlib.import_module(path.stem) for path in paths})


PALIMPSEST = load("tasks/palimpsest")


def world_seed(number: int) -> str:
    return hashlib.sha256(f"world {number}".encode()).hexdigest()[:32]


def step(turn: int) -> Action:
    """Return the action that turns right by this many quarters, and moves one cell."""
    return {"do": "step", "turn": turn}


def choose_action(signals: Signals, next_sense: str | None, rng: random.Random) -> Action:
    """Return the guide's action. It waits out a surge, makes use of a safe cell, and otherwise moves on."""
    is_ground_firm = not _would_collapse(signals, STANDING_LOAD)
    is_surge = all(signals.get(band, 0) > SURGE_LEVEL for band in BANDS)
    if is_surge and is_ground_firm:
        return REST

    if is_ground_firm and not signals["toxin"]:
        for bud, prices in enumerate(PALIMPSEST.body.BUDS):
            if next_sense in prices and signals["energy"] >= ENERGY_LEFT_AFTER_GROWING + prices[next_sense]:
                return {"do": "grow", "bud": bud}
        if signals.get("humus") and not _would_collapse(signals, DIGGING_LOAD):
            return DIG
        if signals["nutrient"] > WORTHWHILE_NUTRIENT and signals["energy"] < SATED_ENERGY:
            return REST
    return _move_on(signals, rng)


def _would_collapse(signals: Signals, load: float, *, ahead: bool = False) -> bool:
    """Say whether one more tick of this load would collapse the body's cell, or the cell ahead."""
    suffix = "_ahead" if ahead else ""
    cavity = signals.get(f"cavity{suffix}", 0)
    return cavity > 0 and signals[f"strain{suffix}"] + cavity * load > signals[f"support{suffix}"]


def _move_on(signals: Signals, rng: random.Random) -> Action:
    """Head for the seam if it is sensed and no food is near. Otherwise follow the strongest scent, or wander."""
    scents = [signals.get(name, 0) for name in SCENTS]
    if "readiness" in signals and max(scents) < STRONG_SCENT:
        return _head_for_seam(signals)

    safe_turns = [1, 2, 3] if _would_collapse(signals, STANDING_LOAD, ahead=True) else [0, 1, 2, 3]
    best_turn = max(safe_turns, key=lambda turn: scents[turn])
    if scents[best_turn] > FAINT_SCENT:
        return step(best_turn)
    if rng.random() < CHANCE_OF_GOING_STRAIGHT:
        return step(safe_turns[0])
    return step(rng.choice([1, 3]))


def _head_for_seam(signals: Signals) -> Action:
    """Step towards the seam. Once there, wait until it is ready, and open it."""
    ahead = signals["seam_ahead"] - FULL_SIGNAL // 2
    right = signals["seam_right"] - FULL_SIGNAL // 2
    if ahead == 0 and right == 0:
        return PULSE if signals["readiness"] == FULL_SIGNAL else REST
    offset_by_turn = [ahead, right, -ahead, -right]
    return step(offset_by_turn.index(max(offset_by_turn)))


def intact(signals: Signals, seed: str) -> Signals:
    return signals


def hidden(signals: Signals, seed: str) -> Signals:
    """Show 0 for every signal."""
    return dict.fromkeys(signals, 0)


def shuffled(signals: Signals, seed: str) -> Signals:
    """Show the true values under the wrong names, as if the guide had been given the map of another world."""
    names = list(signals)
    random.Random(seed).shuffle(names)
    return dict(zip(names, signals.values(), strict=True))


def guided(seed: str, depth: int, view: View = intact) -> tuple[Any, list[Action]]:
    """Play a world with the guide, which grows senses up to layer `depth`. Return the simulation and the actions."""
    simulation = PALIMPSEST.simulation.Simulation(seed)
    channels = PALIMPSEST.channels.Channels(seed, scrambled=False)
    signal_of_channel = {str(number): name for name, number in channels.numbers.items()}
    senses_to_grow = [sense for layer in SENSES_BY_LAYER[: depth + 1] for sense in layer]
    rng = random.Random(0)

    actions = []
    while not simulation.over:
        observation = channels.encode(PALIMPSEST.senses.read_signals(simulation.body, simulation.region))
        signals = {signal_of_channel[channel]: round(FULL_SIGNAL * value) for channel, value in observation.items()}
        next_sense = next((sense for sense in senses_to_grow if sense not in simulation.body.senses), None)
        action = choose_action(view(signals, seed), next_sense, rng)
        simulation.advance(action)
        actions.append(action)
    return simulation, actions


def means(worlds: int, depth: int, view: View = intact) -> dict[str, float]:
    """Return the guide's means over this many worlds. "collapse" and "surge" are the harm that those did to it."""
    totals: Counter[str] = Counter()
    for number in range(worlds):
        simulation, _ = guided(world_seed(number), depth, view)
        totals.update(simulation.ledger)
        totals["score"] += PALIMPSEST.task.score(simulation)
        totals["ticks"] += simulation.tick
        if simulation.region.number > 0:
            totals["opened"] += 1
    return {name: totals[name] / worlds for name in ("score", "ticks", "foraged", "collapse", "surge", "opened")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=100, help="how many worlds to play")
    worlds = parser.parse_args().worlds

    print("| Grows up to | Score | Ticks lasted | Foraged | Harm from collapses | Harm from surges | Opened a region |")
    print("|---|---|---|---|---|---|---|")
    rows: list[tuple[str, int, View]] = [(f"L{depth}", depth, intact) for depth in range(len(SENSES_BY_LAYER))]
    rows += [("L4, observations hidden", 4, hidden), ("L4, observations shuffled", 4, shuffled)]
    for label, depth, view in rows:
        row = means(worlds, depth, view)
        amounts = " | ".join(f"{row[name]:,.0f}" for name in ("ticks", "foraged", "collapse", "surge"))
        print(f"| {label} | {row['score']:.3f} | {amounts} | {row['opened']:.0%} |")


if __name__ == "__main__":
    main()
