"""Controls for a winner. They show whether its gain is robust, and have no say in any verdict.

One control gives the seed the same cost as the winner, by voting, or in `best_of_n` by selecting. The others compare
the two on another model or another dataset.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from metaharness.archive.lookup import find_candidate
from metaharness.archive.store import Archive
from metaharness.archive.totals import compute_totals
from metaharness.core.errors import BudgetExhaustedError, HarnessError
from metaharness.core.events import Notice
from metaharness.core.files.writing import write_atomically
from metaharness.core.records import Candidate, Control, Cost, Result, Totals, as_text, digest
from metaharness.core.records.promotion import ControlKind, Selection
from metaharness.evaluation.evaluator import Evaluator
from metaharness.models.budget import Amounts
from metaharness.models.gateway import Gateway
from metaharness.promotion.heldout import run_on_heldout
from metaharness.promotion.pairing import compare_runs
from metaharness.tasks.text import normalise

logger = logging.getLogger(__name__)

MOST_SAMPLES = 25


async def compare_with_voting(evaluator: Evaluator, winner: Candidate) -> Control:
    """Compare the winner with a majority vote among samples of the seed, which together cost no less than it does."""
    seed = find_candidate(evaluator.archive, "seed")
    scale = evaluator.data.scale
    winner_results = await run_on_heldout(evaluator, winner)
    seed_results = await run_on_heldout(evaluator, seed)
    ratio = cost_ratio(compute_totals(winner_results, scale), compute_totals(seed_results, scale))
    votes = _count_votes(ratio)

    gateway = evaluator.runtime.gateway
    if votes == 1 or gateway is None:
        return record_single_run(evaluator, "voting", winner, winner_results, seed_results)

    # A pass rate asks whether trials agree, so each trial needs a vote of its own. For a mean, one vote serves all.
    vote_count = evaluator.data.trials if scale.pass_rate else 1
    samples = await sample_seed(evaluator, gateway, seed, votes * vote_count)
    notes = []
    if ratio > votes:
        notes.append(f"The seed got only {votes} samples, which cost less than {winner.name}.")
    if not any(_answers_differ(of_one_episode) for of_one_episode in samples.values()):
        notes.append("The seed's samples never differed, so voting could not help it.")
    voted = []
    for result in winner_results:
        first = result.trial % vote_count * votes
        voted.append(_majority_vote(samples[result.episode][first : first + votes]))
    return record_control(evaluator, "voting", f"seed, vote of {votes}", winner_results, voted, " ".join(notes))


async def compare_elsewhere(
    evaluator: Evaluator, other: Evaluator, winner: Candidate, kind: Literal["model", "dataset"], name: str
) -> Control:
    """Compare the winner with the seed on `other`, which has the model or the dataset called `name`.

    Both harnesses are built and trained anew there. The control is recorded in the study of `evaluator`.
    """
    other = other.in_side_study("transfer")
    winner_results = await run_on_heldout(other, winner, prepare=True)
    seed_results = await run_on_heldout(other, find_candidate(evaluator.archive, "seed"), prepare=True)
    return record_control(evaluator, kind, name, winner_results, seed_results)


async def compare_on_transfer_datasets(evaluator: Evaluator) -> None:
    """Compare the latest look's best finalist with the seed, on each dataset that was held back from the search."""
    data = evaluator.data
    finalist = _best_finalist(evaluator.archive) if data.splits.transfer else None
    if finalist is None or finalist == evaluator.archive.seed:
        return
    emit = evaluator.runtime.emit
    evaluator.runtime.budget.heldout_reserve = Amounts()  # the training here is among what the reserve was for
    for name, splits in data.splits.transfer.items():
        other = replace(evaluator, data=replace(data, task=data.task.datasets[name], splits=splits))
        try:
            await compare_elsewhere(evaluator, other, finalist, "dataset", name)
        except BudgetExhaustedError as error:
            emit(Notice(f"The transfer test on {name} is not finished: {error.problem}. {error.fix}"))
            return
        except HarnessError as error:
            emit(Notice(f"There is no transfer test on {name}, as a harness cannot be built for it: {error.problem}"))


def _best_finalist(archive: Archive) -> Candidate | None:
    """Return the winner of the latest finished look by today's measure, or else its finalist with the largest gain."""
    finished = [look for look in archive.looks if look.verdicts and look.combine == archive.scale.combine]
    if not finished:
        return None
    look = finished[-1]
    return archive.candidates[look.winner or look.largest_gain(archive.scale.combined.sign).candidate]


def cost_ratio(winner: Totals, seed: Totals) -> float:
    """Return how many runs of the seed one run of the winner pays for: in dollars if both have a price."""
    if winner.usd and seed.usd:
        return winner.usd / seed.usd
    return winner.tokens / seed.tokens if seed.tokens else 0


def _count_votes(ratio: float) -> int:
    """Return the number of samples that covers the ratio. It is odd, so that a vote between two answers cannot tie."""
    votes = math.ceil(ratio - 1e-9)
    if votes % 2 == 0:
        votes += 1
    return min(votes, MOST_SAMPLES)


async def sample_seed(evaluator: Evaluator, gateway: Gateway, seed: Candidate, count: int) -> dict[str, list[Result]]:
    """Run the seed `count` times on each held-out episode, at the controls' temperature. Return its runs by episode."""
    runtime = evaluator.runtime
    temperature = runtime.config.controls.temperature

    def sampling(original: Gateway) -> Gateway:
        return Gateway(original.config, original.model, runtime.budget, runtime.emit, temperature)

    further = {section: sampling(other) for section, other in runtime.further_models.items()}
    sampler = replace(evaluator, runtime=replace(runtime, gateway=sampling(gateway), further_models=further))
    sampler = sampler.in_side_study(f"voting at {temperature}", count)

    for dataset in evaluator.data.datasets:  # the seed keeps what it has learned
        snapshot = evaluator.archive.snapshot(seed, dataset)
        if snapshot.exists():
            write_atomically(sampler.archive.snapshot(seed, dataset), snapshot.read_bytes())

    samples = defaultdict(list)
    for result in await run_on_heldout(sampler, seed):
        samples[result.episode].append(result)
    return samples


def _answers_differ(samples: Sequence[Result]) -> bool:
    return len({digest(sample.answer) for sample in samples}) > 1


def _majority_vote(samples: Sequence[Result]) -> Result:
    """Return the sample with the commonest answer, at the cost of all the samples. No score has a say in the vote.

    The first sample wins a tie. If any sample is unavailable, so is the vote.
    """

    def ballot(sample: Result) -> str:
        return as_text(normalise(sample.answer))

    answered = [sample for sample in samples if sample.status == "ok"]
    votes = Counter(ballot(sample) for sample in answered)
    unavailable = [sample for sample in samples if sample.score is None]
    if unavailable:
        chosen = unavailable[0]
    else:
        chosen = max(answered, key=lambda sample: votes[ballot(sample)], default=samples[0])
    return chosen.model_copy(update={"cost": sum((sample.cost for sample in samples), Cost())})


def record_single_run(
    evaluator: Evaluator,
    kind: ControlKind,
    winner: Candidate,
    winner_results: Sequence[Result],
    seed_results: Sequence[Result],
) -> Control:
    """Record an equal-cost control in which the seed gets no further samples, and say why."""
    if any(result.cost.tokens for result in seed_results):
        note = f"{winner.name} costs no more than one run of the seed."
    else:
        note = f"{winner.name} has a seed that samples no model."
    return record_control(evaluator, kind, "seed, once", winner_results, seed_results, note)


def record_control(
    evaluator: Evaluator,
    kind: ControlKind,
    setting: str,
    winner_results: Sequence[Result],
    seed_results: Sequence[Result],
    note: str = "",
    selections: dict[str, Selection] | None = None,
) -> Control:
    """Compare the winner's runs with the seed's, which are in the same order, and add the result to the archive."""
    study = evaluator.archive.study.id
    scale = evaluator.data.scale
    winner = winner_results[0].candidate
    # A later control with the same key replaces this one. An equal-cost control does so whatever its number of
    # samples, so its key has False in place of the setting. Stored keys were made that way.
    key_setting = False if kind in ("voting", "best_of_n") else setting
    key = digest(study, winner, kind, key_setting, evaluator.data.heldout_digest)
    control = Control(
        study=study,
        key=digest(key, scale.combine) if scale.pass_rate else key,
        kind=kind,
        setting=setting,
        verdict=compare_runs(winner_results, seed_results, scale),
        ours=compute_totals(winner_results, scale),
        theirs=compute_totals(seed_results, scale),
        note=note,
        selections=selections or {},
    )
    evaluator.archive.controls.append(control)
    logger.info("Recorded a %s control for %s", kind, winner)
    return control
