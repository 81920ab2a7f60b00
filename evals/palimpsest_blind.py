"""Searches for the palimpsest's best blind route, which baselines/blind_spiral follows.

    python -m evals.palimpsest_blind [--edits 300]

A policy that ignores its observations is a list of actions, or a draw among such lists, and no draw beats its best
list. The search first races a grid of regular routes. It then edits the winner's actions freely, to find what the grid
cannot express. The results are scored on worlds that chose none of them.
"""

import argparse
import copy
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any

from evals.palimpsest_layers import DIG, PALIMPSEST, PULSE, REST, Action, step, world_seed

FIRST_WORLD = 10_000
ROUNDS = [(20, 150), (150, 25), (1000, 1)]  # how many worlds the routes play, and how many routes go on
EDITING_WORLDS = range(FIRST_WORLD, FIRST_WORLD + 300)
TEST_WORLDS = range(20_000, 21_000)


def spiral() -> Iterator[int]:
    for side in itertools.count(1):
        yield from [1, *[0] * (side - 1)] * 2


# Each shape gives the turn before each step.
SHAPES: dict[str, Callable[[], Iterable[int]]] = {
    "spiral": spiral,
    "line": lambda: itertools.repeat(0),
    "rows": lambda: itertools.cycle([*[0] * 10, 1, 3]),
    "staircase": lambda: itertools.cycle([1, 3]),
    "small lap": lambda: itertools.repeat(1),
    "large lap": lambda: itertools.cycle([1, 0, 0]),
}
GROW: list[Action] = [{"do": "grow", "bud": bud} for bud in (0, 1)]
CHORES = {"none": [], "dig": [DIG], "pulse": [PULSE], "grow": GROW}


@dataclass(frozen=True)
class Route:
    shape: str
    first_rests: int  # on the cell where the body starts
    rests: int  # on each later cell
    chore: str = "none"  # what it does on a cell before it rests there
    chore_every: int = 1  # in cells

    def actions(self) -> Iterator[Action]:
        yield from [REST] * self.first_rests
        for cell, turn in enumerate(SHAPES[self.shape]()):
            yield step(turn)
            if cell % self.chore_every == 0:
                yield from CHORES[self.chore]
            yield from [REST] * self.rests


def grid() -> list[Route]:
    chores = [("none", 1), *itertools.product(("dig", "pulse", "grow"), (1, 4))]
    choices = itertools.product(SHAPES, (0, 3, 5, 8), (0, 1, 2, 3, 5, 8, 14, 30), chores)
    routes = [Route(shape, first_rests, rests, *chore) for shape, first_rests, rests, chore in choices]
    return [Route("line", first_rests=PALIMPSEST.simulation.TICKS, rests=0), *routes]


@cache
def _drawn(number: int) -> Any:
    return PALIMPSEST.simulation.Simulation(world_seed(number))


def new_simulation(number: int) -> Any:
    """Return a world at its start. Copying the parts that change is several times as fast as drawing them again."""
    drawn = _drawn(number)
    simulation = copy.copy(drawn)
    simulation.body, simulation.ledger = copy.deepcopy(drawn.body), drawn.ledger.copy()
    simulation.region = copy.copy(drawn.region)
    simulation.region.cells = {at: type(cell)(**vars(cell)) for at, cell in drawn.region.cells.items()}
    return simulation


def mean_score(actions: Iterable[Action], worlds: range) -> float:
    """Return the mean score of the same actions in each of these worlds."""
    plan = list(itertools.islice(actions, PALIMPSEST.simulation.TICKS))
    scores = []
    for number in worlds:
        simulation = new_simulation(number)
        for action in plan:
            simulation.advance(action)
            if simulation.over:
                break
        scores.append(PALIMPSEST.task.score(simulation))
    return fmean(scores)


def race(routes: list[Route]) -> Route:
    """Return the best route. Fewer and fewer of them play more and more worlds."""
    for count, survivors in ROUNDS:
        worlds = range(FIRST_WORLD, FIRST_WORLD + count)
        scores = {route: mean_score(route.actions(), worlds) for route in routes}
        routes = sorted(scores, key=scores.__getitem__, reverse=True)[:survivors]
    return routes[0]


def edited(route: Route, edits: int) -> list[Action]:
    """Replace, insert or delete a few of the route's actions at random, and keep each edit that raises its score."""
    rng = random.Random(0)
    plan = list(itertools.islice(route.actions(), PALIMPSEST.simulation.TICKS))
    best = mean_score(plan, EDITING_WORLDS)
    for _ in range(edits):
        start = rng.randrange(100)  # Few blind bodies last longer.
        inserted = [rng.choice(PALIMPSEST.actions.ACTIONS)] * rng.randrange(3)
        trial = plan[:start] + inserted + plan[start + rng.randrange(3) :]
        trial_score = mean_score(trial, EDITING_WORLDS)
        if trial_score > best:
            plan, best = trial, trial_score
    return plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edits", type=int, default=300, help="how many free edits to try")
    edits = parser.parse_args().edits

    routes = grid()
    best = race(routes)
    print(f"Best of {len(routes):,} routes: {best}")
    print(f"On {len(TEST_WORLDS):,} other worlds: {mean_score(best.actions(), TEST_WORLDS):.4f}", flush=True)
    print(f"After {edits} free edits: {mean_score(edited(best, edits), TEST_WORLDS):.4f}")


if __name__ == "__main__":
    main()
