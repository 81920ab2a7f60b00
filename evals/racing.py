"""Measures how many episodes racing saves, and how much of the best score it loses.

    python -m evals.racing [CSV...] [--orders 100]    replays real searches
    python -m evals.racing --simulated 200            runs simulated ones, where the true accuracies are known
    python -m evals.racing --project DIR              counts what a project saved

The scores are given, and metaharness's own `Race` decides on a real archive. This prints the rows under "Racing" in
docs/reference/results.md.

A CSV file is one search, and the default is ../shared/data/matrices/search_*.csv. A row is a candidate, in the order of
the search. Its columns are `system`, `date`, `note` (which is "parent=" and the parent's `system`), and then its score
on each episode. The first row is the seed, which runs in full and is left out of the share of episodes.
"""

import argparse
import csv
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.special import ndtri

from evals.replayed_search import Harness, ReplayProject
from metaharness.project.files import ProjectFiles

MATRICES = Path(__file__).parents[2] / "shared/data/matrices"
CLEARLY_BETTER = 0.05  # a lead in search score over the best harness so far


@dataclass(frozen=True)
class Outcome:
    share_run: float  # of the proposals' episodes
    points_lost: float  # of the best search score, in hundredths


def read_search(path: Path) -> list[Harness]:
    """Return the candidates of the search in a CSV file."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))[1:]
    positions = {row[0]: position for position, row in enumerate(rows)}
    return [Harness([float(cell) for cell in row[3:]], positions.get(row[2].removeprefix("parent="))) for row in rows]


def replay(harnesses: list[Harness], orders: int, proposals: int = 1, concurrency: int = 1) -> Outcome:
    """Replay a search with its episodes in `orders` seeded random orders, and return the mean outcome."""
    episodes = len(harnesses[0].scores)
    best = max(harness.score for harness in harnesses)
    shares = []
    losses = []
    with tempfile.TemporaryDirectory() as folder:
        project = ReplayProject(Path(folder), episodes, concurrency)
        for seed in range(orders):
            order = np.random.default_rng(seed).permutation(episodes)
            shuffled = [Harness([each.scores[position] for position in order], each.parent) for each in harnesses]
            raced = project.race(shuffled, proposals)
            shares.append(fmean(each.runs for each in raced[1:]) / episodes)
            losses.append(best - max(each.harness.score for each in raced if each.finished))
    return Outcome(fmean(shares), 100 * fmean(losses))


def print_replayed(paths: list[Path], orders: int, proposals: int, concurrency: int) -> None:
    """Print a row for each search, and one for their mean."""
    searches = [read_search(path) for path in paths]
    with ProcessPoolExecutor() as pool:
        run = partial(replay, orders=orders, proposals=proposals, concurrency=concurrency)
        outcomes = list(pool.map(run, searches))
    for path, search, outcome in zip(paths, searches, outcomes, strict=True):
        size = f"{len(search)} by {len(search[0].scores)}"
        print(f"| {path.stem} | {size} | {outcome.share_run:.1%} | {outcome.points_lost:.2f} |")
    mean = Outcome(fmean(each.share_run for each in outcomes), fmean(each.points_lost for each in outcomes))
    print(f"| Mean | | {mean.share_run:.1%} | {mean.points_lost:.2f} |")


def draw_search(seed: int, candidates: int = 20, episodes: int = 100) -> tuple[list[Harness], list[float]]:
    """Return a simulated search of pass-or-fail episodes, and its harnesses' true accuracies.

    The accuracies are normal (mean 0.55, s.d. 0.05), and the harnesses share the episodes' difficulty at a latent
    correlation of 0.8. Token counts are log-normal, and the s.d. of their logarithm is 0.3.
    """
    rng = np.random.default_rng(seed)
    accuracies = rng.normal(0.55, 0.05, candidates + 1)
    noise = np.sqrt(0.8) * rng.standard_normal(episodes) + np.sqrt(0.2) * rng.standard_normal(
        (candidates + 1, episodes)
    )
    scores = (noise < ndtri(accuracies)[:, None]).astype(float)
    tokens = np.exp(rng.normal(6, 0.3, candidates + 1))
    return [Harness(row.tolist(), None, int(cost)) for row, cost in zip(scores, tokens, strict=True)], list(accuracies)


def print_simulated(searches: int, proposals: int, concurrency: int) -> None:
    """Print the episodes run, the clearly better candidates that were stopped, and the true accuracy that was lost."""
    shares = []
    losses = []
    better_finished = []
    with tempfile.TemporaryDirectory() as folder:
        project = ReplayProject(Path(folder), 100, concurrency)
        for seed in range(searches):
            harnesses, accuracies = draw_search(seed)
            raced = project.race(harnesses, proposals)
            leader = 0
            for position, each in enumerate(raced):
                if each.harness.score >= harnesses[leader].score + CLEARLY_BETTER - 1e-9:
                    better_finished.append(each.finished)
                if each.finished and each.harness.score > harnesses[leader].score:
                    leader = position
            unraced_leader = np.argmax([harness.score for harness in harnesses])
            shares.append(fmean(each.runs for each in raced[1:]) / 100)
            losses.append(100 * (accuracies[unraced_leader] - accuracies[leader]))
    stopped = f"{1 - fmean(better_finished):.1%} of {len(better_finished):,}"
    print(f"| Simulated | {fmean(shares):.1%} | {stopped} | {fmean(losses):.2f} |")


def print_project(folder: Path) -> None:
    """Print what racing saved in the project in `folder`."""
    archive = ProjectFiles(folder).archive()
    proposals = [candidate for candidate in archive.in_study("evaluated", "raced_out") if candidate.iteration]
    raced_out = len(archive.in_study("raced_out"))
    runs = sum(archive.totals(candidate).episodes for candidate in proposals)
    full_runs = len(proposals) * len(archive.study.search_episodes) * archive.study.trials
    print(f"{raced_out} of {len(proposals)} proposals were raced out, and they ran {runs:,} of {full_runs:,} episodes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("searches", nargs="*", type=Path, metavar="CSV")
    parser.add_argument("--orders", type=int, default=100, help="orders of the episodes in which to replay a search")
    parser.add_argument("--proposals", type=int, default=1, help="proposals to an iteration")
    parser.add_argument("--concurrency", type=int, default=1, help="slots, which a race fills by running ahead")
    parser.add_argument("--simulated", type=int, metavar="N", help="run this many simulated searches")
    parser.add_argument("--project", type=Path, help="report on this project's search")
    options = parser.parse_args()
    if options.project:
        print_project(options.project)
    elif options.simulated:
        print_simulated(options.simulated, options.proposals, options.concurrency)
    elif paths := options.searches or sorted(MATRICES.glob("search_*.csv")):
        print_replayed(paths, options.orders, options.proposals, options.concurrency)
    else:
        parser.error(f"name a CSV file, as there is none in {MATRICES}")


if __name__ == "__main__":
    main()
