"""Measures what `trim` keeps and what it pays, on winners with 20 changes of which 3 matter.

    python -m evals.trim            simulates each kind of winner through the product's own selection
    python -m evals.trim --product  runs the whole product once, with a scripted model

The cost is in full evaluations: paid calls divided by the search episodes. Unless a kind says otherwise, every change
alters every request, so the cache saves nothing between variants.
"""

import argparse
import asyncio
import csv
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import metaharness
from evals.scripted import Message, Server, reply
from metaharness.search.trimming.selection import SCORE, Chosen, Measured, Measurements, select_changes

CHANGES = 20


@dataclass(frozen=True)
class Kind:
    """A kind of winner. The three changes that matter fix `fixed` of the episodes between them."""

    fixed: float = 0.6
    together: bool = False  # they work only together, where otherwise each fixes its own episodes
    graded: bool = False  # each adds to the score of every episode
    harmful: bool = False  # a fourth change does as much harm as one of them does good
    saver: bool = False  # the third only saves tokens
    dependencies: int = 0  # this many idle changes make the harness fail unless another idle change is there
    idle_is_free: bool = False  # the idle changes leave the requests alone
    noise: float = 0  # the chance that a new request flips a score or, if graded, the standard deviation that it adds


KINDS = {
    "each fixes its own episodes": Kind(),
    "they fix every episode": Kind(fixed=1),
    "they fix few episodes": Kind(fixed=0.15),
    "idle changes leave requests alone": Kind(idle_is_free=True),
    "they work only together": Kind(together=True),
    "a fourth does harm": Kind(harmful=True),
    "one only saves tokens": Kind(saver=True),
    "three idle changes need three others": Kind(dependencies=3),
    "continuous scores": Kind(graded=True),
    "continuous, and a fourth does harm": Kind(graded=True, harmful=True),
    "continuous, with noise of half a change's effect": Kind(graded=True, noise=0.05),
    "5% of scores flip at random": Kind(noise=0.05),
    "10% of scores flip at random": Kind(noise=0.1),
}


class SimulatedWinner:
    """A winner whose changes are placed at random. It counts the calls that a reply cache would not have saved."""

    def __init__(self, kind: Kind, episode_count: int, seed: int) -> None:
        draw = random.Random(seed)
        places = draw.sample(range(CHANGES), CHANGES)
        self.matter = places[:3]
        self.episodes = [str(number) for number in draw.sample(range(episode_count), episode_count)]
        self._harmful = places[3]
        self._needs = {places[4 + 2 * pair]: places[5 + 2 * pair] for pair in range(kind.dependencies)}
        self._kind = kind
        self._seed = seed
        self._requests: set[tuple[Chosen, str]] = set()

    @property
    def evaluations(self) -> float:
        """The paid calls so far, in full evaluations. The seed and the winner were paid for by the search."""
        return len(self._requests) / len(self.episodes) - 2

    async def measure(self, chosen: Chosen, episodes: Sequence[str]) -> Measurements | None:
        if any(change in chosen and needed not in chosen for change, needed in self._needs.items()):
            return None
        if self._kind.idle_is_free:
            chosen = chosen.intersection(self.matter)
        self._requests.update((chosen, episode) for episode in episodes)
        tokens = 200 + 10 * len(chosen) - (80 if self._kind.saver and self.matter[2] in chosen else 0)
        return {episode: Measured({SCORE: self._score(chosen, episode), "tokens": -tokens}) for episode in episodes}

    def _score(self, chosen: Chosen, episode: str) -> float:
        kind = self._kind
        luck = random.Random(f"{self._seed} {sorted(chosen)} {episode}")
        scorers = self.matter[:2] if kind.saver else self.matter
        is_harmed = kind.harmful and self._harmful in chosen
        if kind.graded:
            return 0.4 + 0.1 * (len(chosen.intersection(scorers)) - is_harmed) + luck.gauss(0, kind.noise)
        position = int(episode) / len(self.episodes)
        if position < kind.fixed:
            passes = chosen.issuperset(scorers) if kind.together else scorers[int(episode) % len(scorers)] in chosen
        else:
            passes = position >= 0.8 and not is_harmed
        return float(passes != (luck.random() < kind.noise))


async def simulate(kind: Kind, episode_count: int, seed: int) -> tuple[Chosen, SimulatedWinner]:
    """Trim one simulated winner, and return the changes that were kept."""
    winner = SimulatedWinner(kind, episode_count, seed)
    selection = await select_changes(winner, CHANGES, winner.episodes, ["tokens"])
    return selection.kept, winner


async def print_simulations(episode_counts: Sequence[int], placements: int) -> None:
    print("Each cell has: how often exactly the 3 were kept, how often one was lost, the mean and the highest cost.")
    for name, kind in KINDS.items():
        cells = []
        for count in episode_counts:
            runs = [await simulate(kind, count, seed) for seed in range(placements)]
            exact = fmean(kept == set(winner.matter) for kept, winner in runs)
            lost = fmean(not kept.issuperset(winner.matter) for kept, winner in runs)
            costs = [winner.evaluations for _, winner in runs]
            cells.append(f"{exact:.0%}, {lost:.0%} | {fmean(costs):.1f}, {max(costs):.1f}")
        print(f"| {name.capitalize()} | {' | '.join(cells)} |")


HARNESS = '''PROMPT = """Name the colour of the ticket.
{rules}"""


class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def run(self, episode):
        return self.ctx.model(PROMPT + episode.input).text
'''
PROJECT = """
[task]
kind = "classification"
data = "tickets.csv"
input = "text"
target = "label"
sizes = {{ search = {episodes}, heldout = 40 }}

[sandbox]
kind = "process"

[model]
{model}
"""
COLOURS = ["red", "green", "blue", "amber"]


def answer(messages: list[Message]) -> Message:
    """Get a colour other than red right only if the prompt has a rule about it."""
    prompt = messages[-1]["content"]
    colour = prompt.split()[-1]
    return reply(colour if f"Look out for {colour}." in prompt else "red")


def run_product(episode_count: int) -> None:
    """Trim a winner whose changes are 20 neighbouring lines of its prompt, and count the calls at the server."""
    rules = [f"Keep point {number} in mind." for number in range(CHANGES - 3)]
    rules += [f"Look out for {colour}." for colour in COLOURS[1:]]
    random.Random(0).shuffle(rules)
    with tempfile.TemporaryDirectory() as scratch, Server(answer) as server:
        folder = Path(scratch)
        (folder / "metaharness.toml").write_text(PROJECT.format(episodes=episode_count, model=server.model_settings))
        rows = [
            (f"ticket {number} is {COLOURS[number % 4]}", COLOURS[number % 4]) for number in range(episode_count + 60)
        ]
        with (folder / "tickets.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        for name, lines in (("harness", []), ("winner", rules)):
            (folder / name).mkdir()
            (folder / name / "harness.py").write_text(HARNESS.format(rules="".join(f"{line}\n" for line in lines)))

        project = metaharness.Project(folder, progress=False)
        winner = project.submit(folder / "winner")
        server.reset()
        trim = project.trim(winner)
        print(f"Kept {len(trim.kept)} of {trim.changes} changes: {[change.summary for change in trim.kept]}")
        print(f"{server.calls} paid calls on {episode_count} episodes: {server.calls / episode_count:.1f} evaluations")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, nargs="+", default=[20, 100])
    parser.add_argument("--placements", type=int, default=100)
    parser.add_argument("--product", action="store_true")
    options = parser.parse_args()
    if options.product:
        for count in options.episodes:
            run_product(count)
    else:
        asyncio.run(print_simulations(options.episodes, options.placements))


if __name__ == "__main__":
    main()
