"""Fair controls for a winner: the seed at the same cost, and both of them on another model or dataset."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from metaharness.archive.totals import total, weights
from metaharness.core.records import Candidate, Control, Cost, Result, as_text, digest
from metaharness.core.trees import write_atomically
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import Evaluation
from metaharness.models.gateway import Gateway
from metaharness.promotion import statistics
from metaharness.promotion.heldout import heldout_results
from metaharness.tasks.base import normalise

_MOST_SAMPLES = 25
_ALPHA = 0.025  # each interval alone holds with 95%; a control promotes nothing


def aside(bench: Bench, purpose: str, trials: int | None = None) -> Bench:
    """The same bench under a study that is not on record, so that its runs mix with no others and can be resumed."""
    search = bench.config.search.model_copy(update={"trials": trials or bench.config.search.trials})
    bench = replace(bench, config=bench.config.model_copy(update={"search": search}))
    study = bench.study()
    study = study.model_copy(update={"id": f"control-{digest(study.id, purpose)}"})
    return replace(bench, archive=bench.archive.within(study))


async def _run(bench: Bench, candidate: Candidate, *, anew: bool = False) -> list[Result]:
    async with bench.budget.deadline("heldout"):
        await Evaluation(bench, candidate, "heldout").on_sealed(anew=anew)
    return heldout_results(bench, candidate)


def _record(
    bench: Bench,
    kind: Literal["voting", "model", "dataset"],
    setting: str,
    pairs: Sequence[tuple[Result, Result]],
    note: str = "",
) -> Control:
    units, scale, candidate = defaultdict(list), bench.task.scale, pairs[0][0].candidate
    for ours, theirs in pairs:
        units[ours.group_id].append((ours, theirs))
    scores = [[(ours.score, theirs.score) for ours, theirs in unit] for unit in units.values()]
    shares = weights([[ours for ours, _ in unit] for unit in units.values()], scale)
    control = Control(
        study=bench.archive.study.id,
        key=digest(bench.archive.study.id, candidate, kind, kind != "voting" and setting, bench.heldout_runs),
        kind=kind,
        setting=setting,
        verdict=statistics.compare(candidate, scores, scale, _ALPHA, weights=shares),
        ours=total([ours for ours, _ in pairs], scale),
        theirs=total([theirs for _, theirs in pairs], scale),
        note=note,
    )
    bench.archive.controls.append(control)
    return control


def _vote(samples: Sequence[Result]) -> Result:
    """The commonest answer, or of equals the first, at the cost of all. No score has a say in it."""
    cost = sum((sample.cost for sample in samples), Cost())
    answers = [sample for sample in samples if sample.status == "ok"]
    votes = Counter(as_text(normalise(sample.answer)) for sample in answers)
    chosen = max(answers, key=lambda sample: votes[as_text(normalise(sample.answer))], default=samples[0])
    return next((sample for sample in samples if sample.score is None), chosen).model_copy(update={"cost": cost})


async def voting(bench: Bench, winner: Candidate) -> Control:
    """The seed gets no less than the winner's cost, and an odd number of samples."""
    seed, scale = bench.archive.find("seed"), bench.task.scale
    ours, once = await _run(bench, winner), await _run(bench, seed)
    dear, cheap = total(ours, scale), total(once, scale)
    ratio = dear.usd / cheap.usd if dear.usd and cheap.usd else dear.tokens / cheap.tokens if cheap.tokens else 0
    count = min(math.ceil(ratio - 1e-9) | 1, _MOST_SAMPLES)
    if count == 1 or bench.gateway is None:
        why = "costs no more than one run of the seed" if cheap.tokens else "has a seed that samples no model"
        return _record(bench, "voting", "seed, once", list(zip(ours, once, strict=True)), f"{winner.name} {why}.")
    heat = bench.config.controls.temperature
    sampling = replace(
        bench, gateway=Gateway(bench.gateway.config, bench.gateway.model, bench.budget, bench.emit, heat)
    )
    sampling = aside(sampling, f"voting at {heat}", count)
    for dataset in bench.parts:
        if (learned := bench.archive.snapshot(seed, dataset)).exists():
            write_atomically(sampling.archive.snapshot(seed, dataset), learned.read_bytes())
    samples = defaultdict(list)
    for result in await _run(sampling, seed):
        samples[result.episode].append(result)
    varied = any(len({digest(sample.answer) for sample in found}) > 1 for found in samples.values())
    notes = {
        f"The seed got only {count} samples, which cost less than {winner.name}.": ratio > count,
        "The seed's samples never differed, so voting could not help it.": not varied,
    }
    pairs = [(result, _vote(samples[result.episode])) for result in ours]
    return _record(bench, "voting", f"seed, vote of {count}", pairs, " ".join(filter(notes.get, notes)))


async def transfer(
    bench: Bench, other: Bench, winner: Candidate, kind: Literal["model", "dataset"], name: str
) -> Control:
    """`other` has another model or other episodes. Both harnesses are built and taught anew for it."""
    other = aside(other, "transfer")
    ours, theirs = [await _run(other, candidate, anew=True) for candidate in (winner, bench.archive.find("seed"))]
    return _record(bench, kind, name, list(zip(ours, theirs, strict=True)))
