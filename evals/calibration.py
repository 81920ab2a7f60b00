"""Simulates searches, decides each with the promotion code, and prints the tables of docs/reference/results.md.

python evals/calibration.py [--runs 1000]

A search scores a seed and 40 candidates on 100 episodes, and its best three meet held-out. Episodes have a difficulty
that all harnesses share, at a latent correlation of 0.5. A project's life is many looks, each with three new finalists.
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from metaharness.core.records import Cost, Look, Result, Rule, Scale
from metaharness.promotion.decision import decide
from metaharness.promotion.error_budget import next_allowance

CANDIDATES, SEARCH, FINALISTS = 40, 100, 3
LOOKS, GAIN_AT = 20, (1, 10, 20)
Array = NDArray[np.float64]
Scoring = Callable[[Array, Array], Array]  # of standard normal luck, and each harness's true mean


def binary(luck: Array, truth: Array) -> Array:
    return (luck < ndtri(truth)).astype(float)


def continuous(luck: Array, truth: Array) -> Array:
    """The mean of U to the power of k is 1 / (k + 1)."""
    return np.asarray(ndtr(luck) ** (1 / truth - 1))


def skewed(luck: Array, truth: Array) -> Array:
    """A candidate gains 0.01 on the seed in 98% of episodes, and loses 0.49 in the rest."""
    scores = truth + np.where(luck < ndtri(0.98), 0.01, -0.49)
    scores[0] = truth[0]
    return scores


@dataclass(frozen=True)
class Case:
    """`truths` are the candidates' true means, repeated as needed. The seed's is 0.6."""

    title: str
    scoring: Scoring = binary
    truths: tuple[float, ...] = (0.6,)
    episodes: int = 200
    groups: int | None = None
    trials: int = 1
    margin: float | None = None


NULL = (
    Case("Binary scores"),
    Case("Continuous scores", continuous),
    Case("Three trials of binary scores", trials=3, episodes=100),
    Case("Skewed differences, 50 episodes", skewed, episodes=50),
    Case("Skewed differences, 200 episodes", skewed),
    Case("Ten groups of 20 episodes", groups=10),
    Case("Half the cost, and worse by just the margin of 0.1", truths=(0.5,), margin=0.1),
)
REAL = (
    Case("0.60 to 0.75, all three finalists", truths=(0.75,)),
    Case("0.60 to 0.75, one candidate in 40", truths=(0.75, *[0.6] * 39)),
    Case("0.60 to 0.75, continuous scores", continuous, truths=(0.75,)),
    Case("Half the cost and no worse, with a margin of 0.2", margin=0.2),
)


def draw(case: Case, rng: np.random.Generator, truths: Array, episodes: int) -> Array:
    """Scores by harness, trial and episode. In a group, a harness has the same luck but for a tenth."""
    shape, groups = (len(truths), case.trials, episodes), np.arange(episodes) % (case.groups or episodes)
    own = rng.standard_normal((len(truths), 1, episodes))[..., groups]
    fresh = 0.1 if case.groups else 0.5
    own = own * (1 - fresh) ** 0.5 + rng.standard_normal(shape) * fresh**0.5
    return case.scoring((rng.standard_normal(episodes)[groups] + own) / 2**0.5, truths[:, None, None])


@cache
def result(episode: int, group: int, score: float, tokens: int) -> Result:
    place = {"study": "", "candidate": "", "tree": "", "dataset": "", "split": "heldout", "trial": 0, "status": "ok"}
    fields = {"episode": str(episode), "group_id": str(group), "score": score, "cost": Cost(input_tokens=tokens)}
    return Result.model_validate(place | fields)


def take_look(
    case: Case, earlier: list[Look], episodes: str, incumbent: int, finalists: list[int], scores: Array
) -> Look:
    """`episodes` names the held-out set, which has the `scores`. The product works out the look's level."""
    make = result if case.scoring is not continuous else result.__wrapped__

    def results(harness: int) -> list[Result]:
        tokens, groups = 50 if harness and case.margin else 100, case.groups or case.episodes
        return [
            make(n, n % groups, score, tokens) for trial in scores[harness].tolist() for n, score in enumerate(trial)
        ]

    allowance = next_allowance(((look, {look.episodes}) for look in earlier), {episodes})
    look = Look(
        number=len(earlier) + 1,
        study="",
        incumbent=str(incumbent),
        finalists=list(map(str, finalists)),
        episodes=episodes,
        rule=Rule(margin=case.margin),
        level=allowance.level,
        ordinal=allowance.ordinal,
    )
    return decide(look, {str(harness): results(harness) for harness in (incumbent, *finalists)}, Scale(), {})


def search(case: Case, run: int) -> tuple[bool, bool, bool, float]:
    """Whether it promoted, whether rightly, whether all its intervals covered, and the gain seen on search."""
    rng = np.random.default_rng([crc32(case.title.encode()), run])
    truths = np.array([0.6, *np.resize(case.truths, CANDIDATES)])
    found = draw(case, rng, truths, SEARCH).mean(axis=(1, 2))
    ranked, heldout = np.argsort(-found[1:], kind="stable") + 1, draw(case, rng, truths, case.episodes)
    look = take_look(case, [], "first", 0, ranked[:FINALISTS].tolist(), heldout)
    covered = all(v.low - 1e-9 <= truths[int(v.candidate)] - truths[0] <= v.high + 1e-9 for v in look.verdicts)
    deserved = truths[int(look.winner or 0)] > 0.6 - (case.margin or 0) + 1e-9
    return bool(look.winner), bool(look.winner and deserved), covered, float(found[1:].max() - found[0])


def life(run: int, looks: int = LOOKS) -> tuple[bool, list[bool], bool]:
    """A project in which each look has three new finalists that are no better, all on one held-out set.

    Returns whether any was promoted; for each of GAIN_AT, whether a finalist with a gain of 15 points would have won
    that look in the place of one of the three; and whether it would have won the middle one on fresh episodes.
    """
    case, rng = NULL[0], np.random.default_rng([crc32(b"life"), run])
    truths = np.array([*[0.6] * (1 + FINALISTS * looks), 0.75])
    used, fresh = (draw(case, rng, truths, case.episodes) for _ in range(2))
    better, incumbent, earlier = len(truths) - 1, 0, list[Look]()
    wins, wins_on_fresh = [], False
    for number in range(1, looks + 1):
        finalists = list(range(1 + FINALISTS * (number - 1), 1 + FINALISTS * number))
        with_gain = [better, *finalists[1:]]
        if number in GAIN_AT:
            wins.append(take_look(case, earlier, "used", incumbent, with_gain, used).winner == str(better))
        if number == GAIN_AT[1]:
            wins_on_fresh = take_look(case, earlier, "fresh", incumbent, with_gain, fresh).winner == str(better)
        earlier.append(take_look(case, earlier, "used", incumbent, finalists, used))
        incumbent = int(earlier[-1].winner or incumbent)
    return bool(incumbent), wins, wins_on_fresh


def life_table(runs: int) -> Iterator[str]:
    with ProcessPoolExecutor() as pool:
        promoted, wins, wins_on_fresh = zip(*pool.map(life, range(runs), chunksize=25), strict=True)
    yield "\n| Over a project's life | Promoted |\n|---|---|"
    yield f"| Nothing is better, in {LOOKS} looks at the same episodes | {np.mean(promoted):.1%} |"
    for number, power in zip(GAIN_AT, np.mean(wins, axis=0), strict=True):
        yield f"| One finalist gains 15 points, at look {number} | {power:.1%} |"
    yield f"| The same at look {GAIN_AT[1]}, on fresh episodes | {np.mean(wins_on_fresh):.1%} |"


def measure(case: Case, runs: int) -> Array:
    with ProcessPoolExecutor() as pool:
        return np.asarray(np.mean(list(pool.map(partial(search, case), range(runs), chunksize=50)), axis=0))


def tables(runs: int) -> Iterator[str]:
    coverage = []
    for heading, cases, column in (("Nothing is better", NULL, 0), ("Something is better", REAL, 1)):
        yield f"\n| {heading} | Promoted | All intervals cover | Best gain on search |\n|---|---|---|---|"
        for case in cases:
            means = measure(case, runs)
            coverage.append(means[2])
            yield f"| {case.title} | {means[column]:.1%} | {means[2]:.1%} | {means[3]:+.3f} |"
    yield f"\nOver all {runs * len(coverage):,} searches, all intervals covered in {np.mean(coverage):.1%}."
    yield from life_table(runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    for line in tables(parser.parse_args().runs):
        print(line, flush=True)
