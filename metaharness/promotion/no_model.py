"""Scores the classifiers that call no model on a look's episodes, so that a report can set them beside the winner.

They are fitted on the train split alone. They cost nothing, take no look, and have no say in any verdict.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

from metaharness.archive.totals import compute_totals
from metaharness.core.records import Look, Result, digest
from metaharness.core.records.promotion import NoModelBaseline, NoModelComparison
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.evaluator import Evaluator
from metaharness.promotion.pairing import compare_runs
from metaharness.tasks.base import AttemptContext, Changes, attachments_of

logger = logging.getLogger(__name__)

_Scores = Mapping[str, float]  # by the id of a held-out episode


async def compare_with_no_model(evaluator: Evaluator) -> None:
    """Record the baselines for the latest look, unless it has them or they would mean nothing for this task."""
    archive = evaluator.archive
    data = evaluator.data
    if not archive.looks or not evaluator.runtime.config.task.has_labels:
        return
    look = archive.looks[-1]
    if not look.verdicts or look.episodes != data.heldout_digest or look.pass_rate != data.scale.pass_rate:
        return
    # A look is finished again when its unavailable runs are filled in, and the differences then change.
    key = digest(look.number, {candidate: totals.model_dump() for candidate, totals in look.totals.items()})
    if any(comparison.key == key for comparison in archive.no_model):
        return
    tested = _whole_results(evaluator, look)
    if not tested or not all(_can_be_learned(dataset) for dataset in data.datasets.values()):
        return

    scores, notes = await _score_classifiers(evaluator)
    baselines = [_compare(name, of_classifier, tested, data) for name, of_classifier in scores.items()]
    archive.no_model.append(NoModelComparison(look=look.number, key=key, baselines=baselines, notes=notes))
    logger.info("Recorded the no-model baselines for look %d", look.number)


def _whole_results(evaluator: Evaluator, look: Look) -> list[list[Result]]:
    """Return the results of each of the look's candidates that ran on every episode, in the order of the runs."""
    runs = evaluator.data.runs("heldout")
    whole = []
    for candidate_id in look.totals:
        stored = evaluator.archive.results(evaluator.archive.candidates[candidate_id], "heldout")
        if candidate_id not in look.stopped and all((item.id, trial) in stored for item, trial in runs):
            whole.append([stored[item.id, trial].model_copy(update={"group_id": item.unit}) for item, trial in runs])
    return whole


def _can_be_learned(dataset: TaskData) -> bool:
    """Say whether the inputs are text, and the train split has an example of a label that is held out."""
    train = [item.episode for item in dataset.splits.items["train"]]
    heldout = [item.episode for item in dataset.splits.items["heldout"]]
    if any(attachments_of(episode) for episode in (*train, *heldout)):
        return False
    train_labels = set(map(dataset.task.stratum, train))
    return not heldout or not train_labels.isdisjoint(map(dataset.task.stratum, heldout))


async def _score_classifiers(evaluator: Evaluator) -> tuple[dict[str, _Scores], list[str]]:
    """Fit the classifiers on each dataset, and have the task grade their answers. Return the scores and the notes."""
    from metaharness.promotion.classifiers import predict  # NumPy and SciPy are slow to load

    context = AttemptContext(evaluator.runtime.sandbox)
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    notes = []
    for dataset_name, dataset in evaluator.data.datasets.items():
        train = [item.episode for item in dataset.splits.items["train"]]
        heldout = dataset.splits.items["heldout"]
        if not heldout:
            continue
        predictions = await asyncio.to_thread(
            predict,
            [episode.input for episode in train],
            [episode.target for episode in train],
            [item.episode.input for item in heldout],
        )
        notes += [f"{dataset_name}: {note}" if dataset_name else note for note in predictions.notes]
        for name, answers in predictions.answers.items():
            for item, answer in zip(heldout, answers, strict=True):
                attempt = dataset.task.new_attempt(item.episode, context)
                try:
                    await attempt.open()
                    scores[name][item.id] = (await attempt.grade(answer, Changes())).score
                finally:
                    await attempt.close()

    episodes = {item.id for item in evaluator.data.splits.items["heldout"]}
    return {name: found for name, found in scores.items() if found.keys() == episodes}, notes


def _compare(name: str, scores: _Scores, tested: Sequence[Sequence[Result]], data: TaskData) -> NoModelBaseline:
    """Pair one classifier with each tested candidate. A classifier gives the same answer in every trial."""
    classifier_results = [
        result.model_copy(update={"status": "ok", "score": scores[result.episode]}) for result in tested[0]
    ]
    totals = compute_totals(classifier_results, data.scale)
    return NoModelBaseline(
        name=name,
        score=totals.floor,
        datasets=totals.datasets,
        verdicts=[compare_runs(results, classifier_results, data.scale) for results in tested],
    )
