"""The first case of calibration.py, through the real GEPA: 40 proposals that are all exactly as good as the seed.

pip install gepa==0.1.4
python -m evals.gepa_null [--runs 1000]

GEPA gets our 100 search episodes to reflect on, and our 200 held-out episodes as its validation set. What it reports is
its best candidate's validation score. No model is called.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from evals.calibration import CANDIDATES, NULL, SEARCH, draw, measure

CASE = NULL[0]


class Adapter:
    def __init__(self, run: int) -> None:
        truths = np.full(CANDIDATES + 1, 0.6)
        self.scores = draw(CASE, np.random.default_rng(run), truths, SEARCH + CASE.episodes)[:, 0]
        self.proposed = 0

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        scores = self.scores[int(candidate["prompt"]), batch].tolist()
        return EvaluationBatch(outputs=scores, scores=scores, trajectories=scores if capture_traces else None)

    def make_reflective_dataset(self, candidate: dict[str, str], batch: Any, components: list[str]) -> Any:
        return {"prompt": [{"Feedback": str(score)} for score in batch.scores]}

    def propose_new_texts(self, candidate: dict[str, str], dataset: Any, components: list[str]) -> dict[str, str]:
        self.proposed += 1
        return {"prompt": str(self.proposed)}

    def log(self, message: str) -> None:
        """As GEPA's logger, it keeps GEPA quiet."""


def reported_gain(run: int) -> float:
    adapter: Any = Adapter(run)
    result: Any = optimize(
        {"prompt": "0"},
        trainset=list(range(SEARCH)),
        valset=list(range(SEARCH, SEARCH + CASE.episodes)),
        adapter=adapter,
        stop_callbacks=lambda gepa_state: adapter.proposed >= CANDIDATES,
        logger=adapter,
        seed=run,
    )
    return float(result.val_aggregate_scores[result.best_idx] - result.val_aggregate_scores[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    with ProcessPoolExecutor() as pool:
        gains = np.array(list(pool.map(reported_gain, range(runs), chunksize=10)))
    print(f"GEPA returns a new best in {np.mean(gains > 1e-9):.1%} of {runs} runs, by {gains.mean():+.3f} on average.")
    print(f"metaharness promotes in {measure(CASE, runs)[0]:.1%}.")
