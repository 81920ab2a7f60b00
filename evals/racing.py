"""Measures what racing saves and loses, and prints a table of docs/reference/results.md.

    python -m evals.racing [--runs 1000]
    python -m evals.racing --project DIR    what it saved in a real search

A simulated search has a seed and 40 candidates on 100 episodes. True accuracies are normal (mean 0.55, s.d. 0.10),
and episodes have a difficulty that all share, at a latent correlation of 0.5. A harness's tokens are log-normal, with
0.5 as the s.d. of their logarithm between harnesses, and 0.2 between episodes.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from metaharness.core.records import Cost, Result
from metaharness.project.files import ProjectFiles
from metaharness.search.frontier import undominated
from metaharness.search.racing import checkpoints, is_beaten

CANDIDATES, EPISODES, CLEARLY_BETTER = 40, 100, 0.05


def _results(scores: list[float], tokens: list[int]) -> list[Result]:
    blank = dict.fromkeys(("study", "candidate", "tree", "dataset", "episode"), "") | {"split": "search"}
    return [
        Result.model_validate(blank | {"group_id": str(n), "trial": 0, "status": "ok", "score": score, "cost": cost})
        for n, (score, cost) in enumerate(zip(scores, (Cost(input_tokens=count) for count in tokens), strict=True))
    ]


def simulate(objectives: list[str], seed: int) -> Counter[str]:
    """`lost` is in thousandths of true accuracy, between the best on search with and without racing."""
    rng, counts = np.random.default_rng(seed), Counter[str]()
    truths = rng.normal(0.55, 0.10, CANDIDATES + 1).clip(0.01, 0.99)
    luck = (rng.standard_normal(EPISODES) + rng.standard_normal((CANDIDATES + 1, EPISODES))) / np.sqrt(2)
    scores = (luck < ndtri(truths)[:, None]).astype(float)
    tokens = np.exp(rng.normal(6, 0.5, (CANDIDATES + 1, 1)) + rng.normal(0, 0.2, scores.shape)).astype(int)
    results = [_results(one.tolist(), other.tolist()) for one, other in zip(scores, tokens, strict=True)]
    points = {n: (scores[n].mean(), -tokens[n].mean())[: len(objectives)] for n in range(CANDIDATES + 1)}
    finished = [0]
    for new in range(1, CANDIDATES + 1):
        rivals, leader = undominated({n: points[n] for n in finished}), max(finished, key=lambda n: points[n])
        beaten = (
            count
            for count in checkpoints(EPISODES)
            if any(is_beaten(results[new][:count], results[rival][:count], objectives, 1) for rival in rivals)
        )
        runs, is_better = next(beaten, EPISODES), bool(truths[new] >= truths[leader] + CLEARLY_BETTER)
        counts.update(runs=runs, better=is_better, dropped=is_better and runs < EPISODES)
        finished += [new] * (runs == EPISODES)
    with_racing, without = (truths[max(among, key=lambda n: points[n])] for among in (finished, list(points)))
    counts["lost"] = round(1000 * (without - with_racing))
    return counts


def real(folder: Path) -> None:
    archive = ProjectFiles(folder).archive()
    proposed = [candidate for candidate in archive.in_study("evaluated", "raced_out") if candidate.iteration]
    runs = sum(archive.totals(candidate).episodes for candidate in proposed)
    whole = len(proposed) * len(archive.study.search_episodes) * archive.study.trials
    stopped = len(archive.in_study("raced_out"))
    print(f"{stopped} of {len(proposed)} proposals were raced out, and they ran {runs:,} of {whole:,} episodes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--project", type=Path)
    options = parser.parse_args()
    if options.project:
        real(options.project)
        return
    for objectives in (["score"], ["score", "tokens"]):
        with ProcessPoolExecutor() as pool:
            found = list(pool.map(partial(simulate, objectives), range(options.runs), chunksize=10))
        runs, better, dropped, lost = (
            sum(one[name] for one in found) for name in ("runs", "better", "dropped", "lost")
        )
        used, wrong = runs / (options.runs * CANDIDATES * EPISODES), f"{dropped / better:.1%} of {better:,}"
        print(f"| {', '.join(objectives)} | {used:.1%} | {wrong} | {lost / options.runs / 10:.2f} points |")


if __name__ == "__main__":
    main()
