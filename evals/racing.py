"""Measures how many episodes racing saves, and how many good candidates it loses.

    python -m evals.racing [--runs 1000]    in simulated searches
    python -m evals.racing --project DIR    in a real search, where only the saving is known

Racing stops a candidate's evaluation early once the candidate is clearly beaten. The scores here are simulated, and
metaharness's own racing code decides. This prints the rows under "Racing" in docs/reference/results.md.

A simulated search has a seed and 40 candidates on 100 episodes. True accuracies are normal (mean 0.55, s.d. 0.10), and
each episode has a difficulty that all harnesses share, at a latent correlation of 0.5. Token counts are log-normal: the
s.d. of their logarithm is 0.5 between harnesses, and 0.2 between episodes.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from metaharness.core.records import Cost, Result
from metaharness.project.files import ProjectFiles
from metaharness.search.frontier import undominated
from metaharness.search.racing import checkpoints, is_beaten

CANDIDATES = 40
EPISODES = 100
CLEARLY_BETTER = 0.05  # a lead in true accuracy over the best harness so far


@dataclass(frozen=True)
class SimulatedHarness:
    true_accuracy: float
    results: list[Result]  # of every episode, whether or not racing would run it
    objective_values: tuple[float, ...]  # its means on all episodes, signed so that higher is better


def simulate(objectives: list[str], seed: int) -> Counter[str]:
    """Simulate one search with this random seed, and return these counts.

    "runs" is the episodes that candidates ran. "better" is the candidates that were clearly better than the leader, and
    "dropped" is those of them that racing stopped. "lost" is the true accuracy, in thousandths, that the best harness
    on search loses by racing.
    """
    harnesses = _draw_harnesses(np.random.default_rng(seed), objectives)
    counts: Counter[str] = Counter()
    finished = harnesses[:1]  # The seed harness runs in full.
    for candidate in harnesses[1:]:
        episodes_run = _race(candidate, finished, objectives)
        counts["runs"] += episodes_run
        if candidate.true_accuracy >= _best_on_search(finished).true_accuracy + CLEARLY_BETTER:
            counts["better"] += 1
            if episodes_run < EPISODES:
                counts["dropped"] += 1
        if episodes_run == EPISODES:
            finished.append(candidate)

    lost = _best_on_search(harnesses).true_accuracy - _best_on_search(finished).true_accuracy
    counts["lost"] = round(1000 * lost)
    return counts


def _draw_harnesses(rng: np.random.Generator, objectives: list[str]) -> list[SimulatedHarness]:
    """Return the seed harness and the candidates."""
    count = CANDIDATES + 1
    accuracies = rng.normal(0.55, 0.10, count).clip(0.01, 0.99)
    difficulty = rng.standard_normal(EPISODES)
    noise = (difficulty + rng.standard_normal((count, EPISODES))) / np.sqrt(2)
    all_scores = (noise < ndtri(accuracies)[:, None]).astype(float)
    log_tokens = rng.normal(6, 0.5, (count, 1)) + rng.normal(0, 0.2, (count, EPISODES))
    all_tokens = np.exp(log_tokens).astype(int)

    harnesses = []
    for accuracy, scores, tokens in zip(accuracies, all_scores, all_tokens, strict=True):
        results = [_result(episode, float(scores[episode]), int(tokens[episode])) for episode in range(EPISODES)]
        means = {"score": scores.mean(), "tokens": -tokens.mean()}
        harnesses.append(SimulatedHarness(accuracy, results, tuple(means[name] for name in objectives)))
    return harnesses


def _result(episode: int, score: float, tokens: int) -> Result:
    unused = {"study": "", "candidate": "", "tree": "", "dataset": "", "episode": "", "split": "search", "trial": 0}
    fields = {"group_id": str(episode), "status": "ok", "score": score, "cost": Cost(input_tokens=tokens)}
    return Result.model_validate(unused | fields)


def _race(candidate: SimulatedHarness, finished: list[SimulatedHarness], objectives: list[str]) -> int:
    """Return how many episodes the candidate runs before a harness on the frontier beats it, or else all of them."""
    frontier = undominated({position: harness.objective_values for position, harness in enumerate(finished)})
    rivals = [finished[position] for position in frontier]
    for episodes in checkpoints(EPISODES):
        for rival in rivals:
            if is_beaten(candidate.results[:episodes], rival.results[:episodes], objectives, sign=1):
                return episodes
    return EPISODES


def _best_on_search(harnesses: list[SimulatedHarness]) -> SimulatedHarness:
    return max(harnesses, key=lambda harness: harness.objective_values)


def print_simulated(objectives: list[str], searches: int) -> None:
    """Print the row for these objectives: episodes run, better candidates dropped, and accuracy lost."""
    totals: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        for counts in pool.map(partial(simulate, objectives), range(searches), chunksize=10):
            totals.update(counts)
    share_run = totals["runs"] / (searches * CANDIDATES * EPISODES)
    dropped = f"{totals['dropped'] / totals['better']:.1%} of {totals['better']:,}"
    points_lost = totals["lost"] / searches / 10
    print(f"| {', '.join(objectives)} | {share_run:.1%} | {dropped} | {points_lost:.2f} points |")


def print_real(folder: Path) -> None:
    """Print what racing saved in the project in `folder`."""
    archive = ProjectFiles(folder).archive()
    proposals = [candidate for candidate in archive.in_study("evaluated", "raced_out") if candidate.iteration]
    raced_out = len(archive.in_study("raced_out"))
    runs = sum(archive.totals(candidate).episodes for candidate in proposals)
    full_runs = len(proposals) * len(archive.study.search_episodes) * archive.study.trials
    print(f"{raced_out} of {len(proposals)} proposals were raced out, and they ran {runs:,} of {full_runs:,} episodes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="simulated searches for each row")
    parser.add_argument("--project", type=Path, help="report on this project's search, and simulate nothing")
    options = parser.parse_args()
    if options.project:
        print_real(options.project)
    else:
        print_simulated(["score"], options.runs)
        print_simulated(["score", "tokens"], options.runs)


if __name__ == "__main__":
    main()
