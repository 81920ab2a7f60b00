"""Measures how far a harness can get in the palimpsest by working out the channels within each episode.

    python -m evals.palimpsest_decoder [--worlds 100]

The decoder plays as the scripted guide does, and is not given the channel map. It gets only what any harness gets, but
it was written with knowledge of the rules. It shows that the room above the seed can be reached, and not how hard that
is to discover.
"""

import argparse
import itertools
import random
from collections.abc import Callable
from statistics import fmean
from typing import Any

from evals.palimpsest_layers import (
    BANDS,
    FULL_SIGNAL,
    PALIMPSEST,
    REST,
    SCENTS,
    SENSES_BY_LAYER,
    Action,
    Signals,
    choose_action,
    step,
    world_seed,
)
from metaharness import Episode

Levels = dict[str, int]  # by channel, from 0 to 1,000
Fit = Callable[[Signals, Action, Signals, bool], float]  # of a sense's signals before and after an action

TICKS_TO_EAT_THE_START = 5
HOPELESS = 3  # A naming of channels is dropped once its fit is this far behind the best.


def _material_fit(before: Signals, action: Action, after: Signals, is_on_food: bool) -> float:
    """Most cells have no humus."""
    return after["humus"] == 0


def _plume_fit(before: Signals, action: Action, after: Signals, is_on_food: bool) -> float:
    """A step towards a strong scent tends to end on food."""
    if action["do"] != "step":
        return 0
    lead = (before[SCENTS[action["turn"]]] - fmean(before.values())) / FULL_SIGNAL
    return lead if is_on_food else -lead


def _tomography_fit(before: Signals, action: Action, after: Signals, is_on_food: bool) -> float:
    """Cavities and support have their own ranges, and a straight step ends on what was ahead."""
    checks = [not 0 < after["cavity"] < 500, after["support"] >= 400, after["strain"] > 0]
    if action == step(0):
        checks += [after[name] == before[f"{name}_ahead"] for name in ("cavity", "strain", "support")]
    return sum(checks)


def _seam_fit(before: Signals, action: Action, after: Signals, is_on_food: bool) -> float:
    """A straight step brings the seam one cell less far ahead, and leaves it as far to the right."""
    if action != step(0):
        return 0
    return (after["seam_ahead"] == before["seam_ahead"] - 50) + (after["seam_right"] == before["seam_right"])


def _no_fit(before: Signals, action: Action, after: Signals, is_on_food: bool) -> float:
    """The guide does not need to tell these signals apart."""
    return 0


SIGNALS_AND_FITS: dict[str, tuple[tuple[str, ...], Fit]] = {
    "chemotactile": (("humus", "stone", "clay"), _material_fit),
    "plume": (SCENTS, _plume_fit),
    "proprioception": (("turned", "stepped"), _no_fit),
    "tomography": (("cavity", "strain", "support", "cavity_ahead", "strain_ahead", "support_ahead"), _tomography_fit),
    "spectral": (BANDS, _no_fit),
    "seam_coherence": (("readiness", "seam_ahead", "seam_right"), _seam_fit),
}


class Sense:
    """The channels that one sense brought, and how well each way to name them has fitted so far."""

    def __init__(self, name: str, channels: list[str]) -> None:
        self._names, self._fit = SIGNALS_AND_FITS[name]
        self._totals = dict.fromkeys(itertools.permutations(channels), 0.0)

    def _named(self, order: tuple[str, ...], levels: Levels) -> Signals:
        return {name: levels[channel] for name, channel in zip(self._names, order, strict=True)}

    def read(self, levels: Levels) -> Signals:
        return self._named(max(self._totals, key=self._totals.__getitem__), levels)

    def learn(self, before: Levels, action: Action, after: Levels, is_on_food: bool) -> None:
        for order in self._totals:
            self._totals[order] += self._fit(self._named(order, before), action, self._named(order, after), is_on_food)
        best = max(self._totals.values())
        self._totals = {order: total for order, total in self._totals.items() if total > best - HOPELESS}


def _levels(observation: dict[str, float]) -> Levels:
    return {channel: round(FULL_SIGNAL * value) for channel, value in observation.items()}


def _find_first_channels(world: Any) -> dict[str, str]:
    """Eat the first cell and step off it, which shows the channels of energy, nutrient and toxin."""
    first = _levels(world.observe())
    for _ in range(TICKS_TO_EAT_THE_START):
        fed = _levels(world.act(REST))
    moved = _levels(world.act(step(0)))
    zero_at_first = [channel for channel in first if first[channel] == 0]  # effort and toxin
    return {
        "energy": max(first, key=lambda channel: fed[channel] - first[channel]),
        "nutrient": max(first, key=lambda channel: first[channel] - fed[channel]),
        "toxin": min(zero_at_first, key=lambda channel: 0 < moved[channel] < 200),
    }


def play(world: Any) -> None:
    """Play an episode through the world's `observe` and `act` alone."""
    first_channels = _find_first_channels(world)
    senses_to_grow = [sense for layer in SENSES_BY_LAYER for sense in layer]
    senses: list[Sense] = []
    rng = random.Random(0)

    levels = _levels(world.observe())
    while levels:
        signals = {name: levels[channel] for name, channel in first_channels.items()}
        for sense in senses:
            signals |= sense.read(levels)
        action = choose_action(signals, next(iter(senses_to_grow), None), rng)
        before, levels = levels, _levels(world.act(action))
        if not levels:
            return
        for sense in senses:
            sense.learn(before, action, levels, is_on_food=levels[first_channels["nutrient"]] > 0)
        new_channels = [channel for channel in levels if channel not in before]
        if new_channels:
            senses.append(Sense(senses_to_grow.pop(0), new_channels))


def decoded(number: int) -> dict[str, Any]:
    """Return the decoder's grade in a world."""
    world = PALIMPSEST.task.World(Episode(PALIMPSEST.task.INPUT, world_seed(number)))
    play(world)
    return dict(PALIMPSEST.task.grade(None, None, world))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=100, help="how many worlds to play")
    grades = [decoded(number) for number in range(parser.parse_args().worlds)]
    print(f"Score: {fmean(grade['score'] for grade in grades):.3f}")
    print(f"Ticks lasted: {fmean(grade['ticks'] for grade in grades):.0f}")
    print(f"Opened a region: {fmean(grade['opened'] > 0 for grade in grades):.0%}")


if __name__ == "__main__":
    main()
