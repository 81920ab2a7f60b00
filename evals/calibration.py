"""Measures how often a candidate is promoted when nothing is better than the seed, and when something is.

    python evals/calibration.py [--runs 1000]

The scores are simulated, and metaharness's own promotion code decides. A search scores a seed and 40 candidates on 100
episodes, and its best three are tested on the held-out episodes. Each episode has a difficulty that all harnesses
share, at a latent correlation of 0.5.

A look is one use of the held-out episodes. The last table follows a project through 20 looks at the same episodes, with
three new finalists at each. The tables are those under "Calibration" in docs/reference/results.md.
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from metaharness.core.records import Cost, Look, Result, Rule, Scale
from metaharness.promotion.decision import decide
from metaharness.promotion.early_stop import EarlyStop, first_episodes
from metaharness.promotion.error_budget import next_allowance

# Harnesses are numbered from 0, which is the seed.
SEED = 0
SEED_MEAN = 0.6
BETTER_MEAN = 0.75
CANDIDATES = 40
SEARCH_EPISODES = 100
FINALISTS = 3
LOOKS = 20
LOOKS_WITH_GAIN = (1, 10, 20)
LOOK_ON_FRESH_EPISODES = 10
TOLERANCE = 1e-9

Array = NDArray[np.float64]
Scoring = Callable[[Array, Array], Array]
"""Turns standard normal noise into scores that have each harness's true mean."""


def binary(noise: Array, true_means: Array) -> Array:
    """Return scores of 0 or 1."""
    return (noise < ndtri(true_means)).astype(float)


def continuous(noise: Array, true_means: Array) -> Array:
    """Return scores between 0 and 1. A uniform number raised to the power k has the mean 1 / (k + 1)."""
    return np.asarray(ndtr(noise) ** (1 / true_means - 1))


def skewed(noise: Array, true_means: Array) -> Array:
    """Return scores with which a candidate gains 0.01 on the seed in 98% of episodes, and loses 0.49 in the rest."""
    scores = true_means + np.where(noise < ndtri(0.98), 0.01, -0.49)
    scores[SEED] = true_means[SEED]
    return scores


@dataclass(frozen=True)
class Case:
    """The conditions of one row of a table."""

    title: str  # It also seeds the random numbers, so a new title changes the row's figures.
    scoring: Scoring = binary
    candidate_means: tuple[float, ...] = (SEED_MEAN,)  # repeated until every candidate has one
    heldout_episodes: int = 200
    groups: int | None = None  # of correlated episodes
    trials: int = 1
    margin: float | None = None  # With a margin, candidates cost half as much as the seed and need only be no worse.


NULL = (
    Case("Binary scores"),
    Case("Continuous scores", continuous),
    Case("Three trials of binary scores", trials=3, heldout_episodes=100),
    Case("Skewed differences, 50 episodes", skewed, heldout_episodes=50),
    Case("Skewed differences, 200 episodes", skewed),
    Case("Ten groups of 20 episodes", groups=10),
    Case("Half the cost, and worse by just the margin of 0.1", candidate_means=(0.5,), margin=0.1),
)
"""The cases in which no candidate deserves promotion."""

REAL = (
    Case("0.60 to 0.75, all three finalists", candidate_means=(BETTER_MEAN,)),
    Case("0.60 to 0.75, one candidate in 40", candidate_means=(BETTER_MEAN,) + (SEED_MEAN,) * (CANDIDATES - 1)),
    Case("0.60 to 0.75, continuous scores", continuous, candidate_means=(BETTER_MEAN,)),
    Case("Half the cost and no worse, with a margin of 0.2", margin=0.2),
)
"""The cases in which there is a real gain."""


def draw_scores(case: Case, rng: np.random.Generator, true_means: Array, episodes: int) -> Array:
    """Return random scores, indexed by harness, trial and episode.

    Half of the noise's variance is the episode's difficulty, and half is the harness's own. The harness's half has a
    part that is drawn anew for each run, and a part that holds for all trials of an episode, or for its whole group.
    """
    harnesses = len(true_means)
    group_of_episode = np.arange(episodes) % (case.groups or episodes)
    per_run_share = 0.1 if case.groups else 0.5

    per_group = rng.standard_normal((harnesses, 1, episodes))[..., group_of_episode]
    per_run = rng.standard_normal((harnesses, case.trials, episodes))
    difficulty = rng.standard_normal(episodes)[group_of_episode]

    harness_noise = per_group * (1 - per_run_share) ** 0.5 + per_run * per_run_share**0.5
    noise = (difficulty + harness_noise) / 2**0.5
    return case.scoring(noise, true_means[:, None, None])


def take_look(
    case: Case,
    earlier_looks: list[Look],
    heldout_name: str,
    incumbent: int,
    finalists: list[int],
    scores: Array,
    *,
    stop_early: bool = False,
) -> Look:
    """Have the promotion code choose the look's significance level, and decide on the finalists.

    `scores` are those on the set of held-out episodes that is called `heldout_name`. Earlier looks at a set of the same
    name lower the level. Stopping early changes only the intervals, and is slow to simulate.
    """
    episodes_used = [(look, {look.episodes}) for look in earlier_looks]
    allowance = next_allowance(episodes_used, {heldout_name})
    results = {str(harness): _results(case, harness, scores) for harness in (incumbent, *finalists)}
    look = Look(
        number=len(earlier_looks) + 1,
        study="",
        incumbent=str(incumbent),
        finalists=[str(finalist) for finalist in finalists],
        episodes=heldout_name,
        rule=Rule(margin=case.margin),
        level=allowance.level,
        ordinal=allowance.ordinal,
        units={result.episode: result.group_id for result in results[str(incumbent)]},
    )
    if stop_early:
        look = _stop_hopeless_finalists(look, results)
    return decide(look, results, Scale(), {})


def _stop_hopeless_finalists(look: Look, results: dict[str, list[Result]]) -> Look:
    """Return the look with the finalists that a search would stop, and take their later runs out of `results`."""
    rule = EarlyStop(look, results[look.incumbent], Scale())
    stopped = {}
    for finalist in look.finalists:
        stored = {(result.episode, result.trial): result for result in results[finalist]}
        if units := next((units for units in rule.checkpoints if rule.stops(stored, units)), None):
            stopped[finalist] = units
            counted = first_episodes(look, units)
            results[finalist] = [result for result in results[finalist] if result.episode in counted]
    return look.model_copy(update={"stopped": stopped})


def _results(case: Case, harness: int, scores: Array) -> list[Result]:
    """Return a harness's scores as the records that the promotion code reads."""
    tokens = 50 if case.margin and harness != SEED else 100
    groups = case.groups or case.heldout_episodes
    # Records are slow to make, so they are cached. Continuous scores never repeat, and would only fill the cache.
    make_result = _result if case.scoring is continuous else _cached_result
    results = []
    for trial, trial_scores in enumerate(scores[harness].tolist()):
        for episode, score in enumerate(trial_scores):
            results.append(make_result(episode, trial, episode % groups, score, tokens))
    return results


def _result(episode: int, trial: int, group: int, score: float, tokens: int) -> Result:
    unused = {"study": "", "candidate": "", "tree": "", "dataset": "", "split": "heldout", "status": "ok"}
    fields = {"episode": str(episode), "trial": trial, "group_id": str(group), "score": score}
    return Result.model_validate(unused | fields | {"cost": Cost(input_tokens=tokens)})


_cached_result = cache(_result)


class SearchOutcome(NamedTuple):
    promoted: bool
    rightly_promoted: bool
    intervals_cover: bool  # whether every finalist's interval holds its true difference from the seed
    search_gain: float  # the best candidate's gain on the search episodes


def search(case: Case, run: int) -> SearchOutcome:
    """Simulate one search and its look. `run` seeds the random numbers."""
    rng = np.random.default_rng([crc32(case.title.encode()), run])
    true_means = np.array([SEED_MEAN, *np.resize(case.candidate_means, CANDIDATES)])
    search_means = draw_scores(case, rng, true_means, SEARCH_EPISODES).mean(axis=(1, 2))
    heldout_scores = draw_scores(case, rng, true_means, case.heldout_episodes)

    ranked_candidates = np.argsort(-search_means[1:], kind="stable") + 1
    finalists = ranked_candidates[:FINALISTS].tolist()
    look = take_look(case, [], "first", SEED, finalists, heldout_scores, stop_early=True)

    true_gains = true_means - SEED_MEAN
    intervals_cover = all(
        verdict.low - TOLERANCE <= true_gains[int(verdict.candidate)] <= verdict.high + TOLERANCE
        for verdict in look.verdicts
    )
    gain_to_exceed = -(case.margin or 0) + TOLERANCE
    return SearchOutcome(
        promoted=look.winner is not None,
        rightly_promoted=look.winner is not None and bool(true_gains[int(look.winner)] > gain_to_exceed),
        intervals_cover=intervals_cover,
        search_gain=float(search_means[finalists[0]] - search_means[SEED]),
    )


class LifeOutcome(NamedTuple):
    promoted: bool  # whether a finalist that was no better won any look
    better_wins: list[bool]  # whether the better harness would have won, for each of LOOKS_WITH_GAIN
    better_wins_on_fresh: bool  # the same at LOOK_ON_FRESH_EPISODES, on episodes that no look has used


def life(run: int) -> LifeOutcome:
    """Simulate a project's life: many looks at one held-out set, each with three new finalists that are no better.

    At some looks it also asks whether a better harness would have won in the place of one of the three. Those
    questions do not count as looks.
    """
    case = NULL[0]
    rng = np.random.default_rng([crc32(b"life"), run])
    true_means = np.array([SEED_MEAN] * (1 + FINALISTS * LOOKS) + [BETTER_MEAN])
    better = len(true_means) - 1
    used_scores = draw_scores(case, rng, true_means, case.heldout_episodes)
    fresh_scores = draw_scores(case, rng, true_means, case.heldout_episodes)

    incumbent = SEED
    looks: list[Look] = []
    better_wins = []
    better_wins_on_fresh = False
    for number in range(1, LOOKS + 1):
        first_finalist = 1 + FINALISTS * (number - 1)
        finalists = list(range(first_finalist, first_finalist + FINALISTS))

        with_better = [better, *finalists[1:]]
        if number in LOOKS_WITH_GAIN:
            what_if = take_look(case, looks, "used", incumbent, with_better, used_scores)
            better_wins.append(what_if.winner == str(better))
        if number == LOOK_ON_FRESH_EPISODES:
            what_if = take_look(case, looks, "fresh", incumbent, with_better, fresh_scores)
            better_wins_on_fresh = what_if.winner == str(better)

        look = take_look(case, looks, "used", incumbent, finalists, used_scores)
        looks.append(look)
        if look.winner is not None:
            incumbent = int(look.winner)
    return LifeOutcome(incumbent != SEED, better_wins, better_wins_on_fresh)


class Means(NamedTuple):
    """The mean of each field of `SearchOutcome`, over many searches."""

    promoted: float
    rightly_promoted: float
    intervals_cover: float
    search_gain: float


def measure(case: Case, runs: int) -> Means:
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(partial(search, case), range(runs), chunksize=50))
    return Means(*np.mean(outcomes, axis=0))


def search_tables(runs: int) -> Iterator[str]:
    """Yield the lines of the two tables of single searches. Where there is a gain, only a right promotion counts."""
    coverages = []
    for heading, cases in (("Nothing is better", NULL), ("Something is better", REAL)):
        yield f"\n| {heading} | Promoted | All intervals cover | Best gain on search |\n|---|---|---|---|"
        for case in cases:
            means = measure(case, runs)
            coverages.append(means.intervals_cover)
            promoted = means.promoted if cases is NULL else means.rightly_promoted
            yield f"| {case.title} | {promoted:.1%} | {means.intervals_cover:.1%} | {means.search_gain:+.3f} |"
    yield f"\nOver all {runs * len(coverages):,} searches, all intervals covered in {np.mean(coverages):.1%}."


def life_table(runs: int) -> Iterator[str]:
    """Yield the lines of the table of projects' lives."""
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(life, range(runs), chunksize=25))
    false_promotion_rate = np.mean([outcome.promoted for outcome in outcomes])
    powers = np.mean([outcome.better_wins for outcome in outcomes], axis=0)
    power_on_fresh = np.mean([outcome.better_wins_on_fresh for outcome in outcomes])

    yield "\n| Over a project's life | Promoted |\n|---|---|"
    yield f"| Nothing is better, in {LOOKS} looks at the same episodes | {false_promotion_rate:.1%} |"
    for number, power in zip(LOOKS_WITH_GAIN, powers, strict=True):
        yield f"| One finalist gains 15 points, at look {number} | {power:.1%} |"
    yield f"| The same at look {LOOK_ON_FRESH_EPISODES}, on fresh episodes | {power_on_fresh:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="simulations for each row")
    runs = parser.parse_args().runs
    for table in (search_tables, life_table):
        for line in table(runs):
            print(line, flush=True)


if __name__ == "__main__":
    main()
