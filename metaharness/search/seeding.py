"""The user's own harnesses as candidates. The best of them on search is `seed`, and the first incumbent."""

from collections.abc import Sequence

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.core.config import FILE_NAME
from metaharness.core.errors import InfrastructureError, UserError
from metaharness.core.events import Notice
from metaharness.core.records import Candidate, Draft
from metaharness.core.seed import Seed, differences, some
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import missing
from metaharness.search.frontier import check_objectives
from metaharness.search.intake import admit, evaluate, twin_of


def _title(seed: Seed) -> str:
    return f"seed {seed.name}" if seed.folder else "seed"


def _add_seed(bench: Bench, seed: Seed) -> Candidate:
    """If the user has exported a candidate over their seed, that candidate is the seed now."""
    archive = bench.archive
    tree = archive.repository.store(seed.tree)
    found = next((known for known in archive.seeds if known.tree == tree), None) or twin_of(archive, tree)
    if found and found.name == "seed" and seed.folder:
        publish_evidence(archive, found := archive.name_seed(found, seed.name, seed.folder))
    if found is None and (former := next((known for known in archive.seeds if known.folder == seed.folder), None)):
        changed = some(differences(archive.source(former), seed.tree))
        bench.emit(Notice(f"The {_title(seed)} has changed in {changed}, so it is a new candidate."))
    return found or admit(bench, Draft(name=seed.name, tree=tree, origin="seed"), folder=seed.folder)


def _choose(archive: Archive, seeds: Sequence[Candidate]) -> None:
    names = list(dict.fromkeys(seed.id for seed in seeds))
    scored = archive.best_of([seed for seed in seeds if archive.status(seed) == "evaluated"])
    chosen = {"seed": (scored or seeds[0]).id, "seeds": names if len(names) > 1 else []}
    if (study := archive.study.model_copy(update=chosen)) != archive.study:
        archive.record(study)


def add_seeds(bench: Bench, seeds: Sequence[Seed]) -> list[Candidate]:
    archive = bench.archive
    in_study = [_add_seed(bench, seed) for seed in seeds]
    if len(seeds) > 1:  # `seed` now means the best of them, so no earlier one may go by that name
        for former in [candidate for candidate in archive.candidates.values() if candidate.name == "seed"]:
            archive.name_seed(former, f"seed-{former.id}", "")
    _choose(archive, in_study)
    return in_study


async def evaluate_seeds(bench: Bench, seeds: Sequence[Seed]) -> None:
    archive, in_study, has_run = bench.archive, add_seeds(bench, seeds), False
    for seed, candidate in zip(seeds, in_study, strict=True):
        if archive.status(candidate) != "evaluated" or missing(bench, candidate, "search"):
            has_run = True
            await evaluate(bench, candidate)
            _choose(archive, in_study)
        _check(bench, seed, candidate)
    best = archive.find("seed")
    if has_run and len(archive.seeds) > 1:
        bench.emit(Notice(f"Of the {len(archive.seeds)} seeds {best.name} is the best on search, so it is `seed`."))
    check_objectives(archive.totals(best), bench.config.search.objectives)
    _warn_of_refusals(bench, best)
    _warn_of_grader(bench, best)


def _check(bench: Bench, seed: Seed, candidate: Candidate) -> None:
    standing = bench.archive.standing(candidate)
    if standing and standing.status == "pending":
        fix = (
            "The model answers other requests, and nothing was scored. Run the same command again, or correct the seed."
        )
        raise InfrastructureError(f"the {_title(seed)} {standing.reason}", fix)
    if standing and standing.status == "invalid":
        task, own = bench.config.task, seed.folder or bench.config.harness.paths[0]
        grader = (task.path or "task.py") if task.kind == "python" else FILE_NAME
        blamed = grader if standing.cause == "grader_failed" else own
        fix = f"Correct it{', or take it out of `path`' * bool(seed.folder)}, then run the same command again."
        raise UserError(f"the {_title(seed)} {standing.reason}", fix, where=bench.archive.layout.root.parent / blamed)


def _warn_of_refusals(bench: Bench, seed: Candidate) -> None:
    """A program that swallows its errors would otherwise score badly for a whole search, and never say why."""
    results = list(bench.archive.results(seed, "search").values())
    if any(result.cost.tokens for result in results):
        return
    events = (event for result in results[:5] for event in bench.archive.trace(result))
    if refusal := next((event["error"] for event in events if event["kind"] == "model" and "error" in event), None):
        bench.emit(Notice(f"None of the seed's calls reached the model: {' '.join(refusal.split())}"))
    elif bench.config.harness.command and bench.gateway:
        bench.emit(
            Notice("The seed never called the model. A program finds it at $OPENAI_BASE_URL or $ANTHROPIC_BASE_URL.")
        )


def _warn_of_grader(bench: Bench, seed: Candidate) -> None:
    """A grader that lacks a file, or takes the wrong one, fails every answer and looks like a hard task."""
    results = list(bench.archive.results(seed, "search").values())
    if bench.config.task.kind != "command" or len(bench.archive.in_study()) > len(bench.archive.seeds):
        return
    if clash := next((f.detail for result in results for f in result.findings if f.kind == "grader_file"), None):
        bench.emit(Notice(f"The project's {clash}. If that file is a leftover, delete it."))
    elif all(result.score == bench.task.scale.failure for result in results):
        said = str(bench.archive.trace(results[0])[-1].get("output", "")).strip().rpartition("\n")[2][-300:]
        lacking = "A file that it lacks goes in `files` under [task]."
        bench.emit(Notice(f"The seed failed every episode. The grader's last words: {said!r}. {lacking}"))
