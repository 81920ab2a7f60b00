"""One look at the held-out episodes: fix the finalists, run them, decide."""

from collections import defaultdict
from collections.abc import Sequence

from metaharness.archive.store import Archive
from metaharness.archive.totals import total
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import Evaluation
from metaharness.records import Candidate, Look, Result, digest


def incumbent(archive: Archive) -> Candidate:
    return archive.promoted or archive.find("seed")


def _fingerprint(bench: Bench) -> str:
    return digest([(item.id, trial) for item, trial in bench.runs("heldout")])


def last_look(bench: Bench) -> Look | None:
    """The latest look, unless the episodes or the incumbent have changed since."""
    looks = bench.archive.looks
    now = _fingerprint(bench), incumbent(bench.archive).id if looks else None
    return looks[-1] if looks and (looks[-1].episodes, looks[-1].incumbent) == now else None


def look_to_complete(bench: Bench) -> Look | None:
    """The last look, if it is unfinished or lacks unavailable episodes. Filling those in is the same test."""
    look = last_look(bench)
    gaps = look and any(totals.unavailable for totals in look.totals.values())
    return look if look and (gaps or not look.verdicts) else None


def open_look(bench: Bench, finalists: Sequence[Candidate]) -> Look:
    """Looks are numbered across studies: a new model or grader does not make the episodes new."""
    archive = bench.archive
    look = Look(
        number=len(archive.all_looks) + 1,
        study=archive.study.id,
        incumbent=incumbent(archive).id,
        finalists=[candidate.id for candidate in finalists],
        episodes=_fingerprint(bench),
    )
    archive.add_look(look)
    return look


async def finish_look(bench: Bench, look: Look) -> None:
    from metaharness.promotion.statistics import compare, level

    archive, results = bench.archive, dict[str, list[Result]]()
    for identifier in (look.incumbent, *look.finalists):
        candidate = archive.candidates[identifier]
        async with bench.budget.deadline("heldout"):
            await Evaluation(bench, candidate, "heldout").on_heldout()
        found = archive.results(candidate, "heldout")
        results[identifier] = [found[item.id, trial] for item, trial in bench.runs("heldout")]

    verdicts, alpha = [], level(look.number, len(look.finalists))
    for finalist in look.finalists:
        units = defaultdict(list)
        for (item, _), ours, theirs in zip(
            bench.runs("heldout"), results[finalist], results[look.incumbent], strict=True
        ):
            units[item.unit].append((ours.score, theirs.score))
        verdicts.append(compare(finalist, list(units.values()), bench.task.score_range, alpha))
    totals = {identifier: total(found, bench.task.score_range[0]) for identifier, found in results.items()}
    proven = [verdict.candidate for verdict in verdicts if verdict.verdict == "promoted"]
    winner = max(proven, key=lambda name: (totals[name].floor, -totals[name].tokens), default=None)
    archive.add_look(look.model_copy(update={"verdicts": verdicts, "totals": totals, "winner": winner}))
