"""What each layer of the palimpsest is worth to a body. It prints a table of docs/examples/palimpsest.md.

    python -m evals.palimpsest_layers [--worlds 100]

A guide is told the channel map, which no harness is, and acts on its observations alone. It is run five times
on each world, and each time grows, and pays for, the senses of one more layer.
"""

import argparse
import hashlib
import importlib
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from metaharness.tasks.python.task_file import fresh_imports

ROOT = Path(__file__).parents[1]
SENSES = [(), ("chemotactile", "plume"), ("proprioception", "tomography"), ("spectral",), ("seam_coherence",)]
BANDS = ("band_fast", "band_middle", "band_slow")
SCENTS = ("scent_ahead", "scent_right", "scent_behind", "scent_left")
REST, DIG, PULSE = ({"do": verb} for verb in ("rest", "dig", "pulse"))


def load(folder: str) -> Any:
    """A folder's modules, which import each other by their bare names."""
    paths = sorted((ROOT / folder).glob("*.py"))
    with fresh_imports(paths[0]):
        return SimpleNamespace(**{path.stem: importlib.import_module(path.stem) for path in paths})


PALIMPSEST = load("tasks/palimpsest")
BUDS = PALIMPSEST.body.BUDS


def world_seed(number: int) -> str:
    return hashlib.sha256(f"world {number}".encode()).hexdigest()[:32]


def step(turn: int) -> dict[str, Any]:
    return {"do": "step", "turn": turn}


def to_seam(felt: dict[str, int]) -> dict[str, Any]:
    ahead, right = felt["seam_ahead"] - 500, felt["seam_right"] - 500
    if ahead == right == 0:
        return PULSE if felt["readiness"] == 1000 else REST
    return step(max(range(4), key=[ahead, right, -ahead, -right].__getitem__))


def guide(felt: dict[str, int], wanted: list[str], chance: random.Random) -> dict[str, Any]:
    def gives_way(where: str, load: float) -> bool:
        cavity = felt.get(f"cavity{where}", 0)
        return cavity > 0 and felt[f"strain{where}"] + cavity * load > felt[f"support{where}"]

    if min(felt.get(band, 0) for band in BANDS) > 600 and not gives_way("", 0.15):
        return REST
    if not (felt["toxin"] or gives_way("", 0.15)):
        for bud, prices in enumerate(BUDS):
            if wanted and wanted[0] in prices and felt["energy"] >= 400 + prices[wanted[0]]:
                return {"do": "grow", "bud": bud}
        if felt.get("humus") and not gives_way("", 0.3):
            return DIG
        if felt["nutrient"] > 250 and felt["energy"] < 950:
            return REST
    scents = [felt.get(name, 0) for name in SCENTS]
    if "readiness" in felt and max(scents) < 300:
        return to_seam(felt)
    turns = [1, 2, 3] if gives_way("_ahead", 0.15) else [0, 1, 2, 3]
    if max(scents[turn] for turn in turns) > 5:
        return step(max(turns, key=scents.__getitem__))
    return step(turns[0] if chance.random() < 0.8 else chance.choice([1, 3]))


def guided(seed: str, depth: int) -> tuple[Any, list[dict[str, Any]]]:
    """The simulation at the end of the guide's episode, and the guide's actions."""
    simulation, chance, actions = PALIMPSEST.simulation.Simulation(seed), random.Random(0), []
    channels = PALIMPSEST.channels.Channels(seed, scrambled=False)
    names = {str(number): name for name, number in channels.numbers.items()}
    while not simulation.over:
        observation = channels.encode(PALIMPSEST.senses.read_signals(simulation.body, simulation.region))
        felt = {names[key]: round(1000 * value) for key, value in observation.items()}
        wanted = [sense for senses in SENSES[: depth + 1] for sense in senses if sense not in simulation.body.senses]
        actions.append(guide(felt, wanted, chance))
        simulation.advance(actions[-1])
    return simulation, actions


def means(worlds: int, depth: int) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for simulation, _ in (guided(world_seed(number), depth) for number in range(worlds)):
        totals.update(simulation.ledger, ticks=simulation.tick, opened=int(simulation.region.number > 0))
    return {name: totals[name] / worlds for name in ("ticks", "foraged", "collapse", "surge", "opened")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=100)
    worlds = parser.parse_args().worlds
    print("| Grows up to | Ticks lasted | Foraged | Harm from collapses | Harm from surges | Opened a region |")
    print("|---|---|---|---|---|---|")
    for depth in range(len(SENSES)):
        *amounts, opened = means(worlds, depth).values()
        print(f"| L{depth} |", *(f"{amount:,.0f} |" for amount in amounts), f"{opened:.0%} |")


if __name__ == "__main__":
    main()
