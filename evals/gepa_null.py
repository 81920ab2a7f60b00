"""Measures how often GEPA returns a new best candidate when all 40 proposals are exactly as good as the seed.

    pip install gepa==0.1.4
    python -m evals.gepa_null [--runs 1000]

This is the first case of evals/calibration.py, run through the real GEPA with simulated scores and no model. GEPA gets
our 100 search episodes to reflect on, and our 200 held-out episodes as its validation set. The gain that it reports is
its best candidate's validation score minus the seed's.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from evals.calibration import CANDIDATES, NULL, SEARCH_EPISODES, SEED, SEED_MEAN, TOLERANCE, draw_scores, measure

CASE = NULL[0]
ALL_EPISODES = SEARCH_EPISODES + CASE.heldout_episodes


class SimulatedAdapter:
    """A GEPA adapter in which an episode is a number, and a candidate's prompt is the number of a simulated harness."""

    def __init__(self, run: int) -> None:
        true_means = np.full(CANDIDATES + 1, SEED_MEAN)
        scores = draw_scores(CASE, np.random.default_rng(run), true_means, ALL_EPISODES)
        self._scores = scores[:, 0]  # There is only one trial.
        self.proposals = 0

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        scores = self._scores[int(candidate["prompt"]), batch].tolist()
        return EvaluationBatch(outputs=scores, scores=scores, trajectories=scores if capture_traces else None)

    def make_reflective_dataset(self, candidate: dict[str, str], batch: Any, components: list[str]) -> Any:
        return {"prompt": [{"Feedback": str(score)} for score in batch.scores]}

    def propose_new_texts(self, candidate: dict[str, str], dataset: Any, components: list[str]) -> dict[str, str]:
        self.proposals += 1
        return {"prompt": str(self.proposals)}


class SilentLogger:
    def log(self, message: str) -> None:
        """Drop the message."""


def reported_gain(run: int) -> float:
    """Run GEPA once, and return the gain that it reports. `run` seeds the random numbers."""
    adapter: Any = SimulatedAdapter(run)
    result: Any = optimize(
        {"prompt": str(SEED)},
        trainset=list(range(SEARCH_EPISODES)),
        valset=list(range(SEARCH_EPISODES, ALL_EPISODES)),
        adapter=adapter,
        stop_callbacks=lambda gepa_state: adapter.proposals >= CANDIDATES,
        logger=SilentLogger(),
        seed=run,
    )
    validation_scores = result.val_aggregate_scores
    return float(validation_scores[result.best_idx] - validation_scores[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="how many searches to simulate")
    runs = parser.parse_args().runs

    with ProcessPoolExecutor() as pool:
        gains = np.array(list(pool.map(reported_gain, range(runs), chunksize=10)))
    new_best_rate = np.mean(gains > TOLERANCE)
    print(f"GEPA returns a new best in {new_best_rate:.1%} of {runs} runs, by {gains.mean():+.3f} on average.")
    print(f"metaharness promotes in {measure(CASE, runs).promoted:.1%}.")


if __name__ == "__main__":
    main()
