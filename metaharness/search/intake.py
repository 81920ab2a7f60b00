"""From a harness that was handed in to a judged candidate."""

import re
from collections.abc import Callable
from functools import partial

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.config import FILE_NAME
from metaharness.errors import InfrastructureError, UserError
from metaharness.evaluation.bench import CATCHING_UP, Bench
from metaharness.evaluation.evaluator import Evaluation, missing
from metaharness.events import Judged, Notice
from metaharness.proposers.base import Proposal
from metaharness.records import Candidate, CandidateStatus, Draft, Origin
from metaharness.search.forecast import Forecast
from metaharness.search.frontier import check_objectives
from metaharness.search.racing import Race
from metaharness.seed import differences, out_of_bounds, relinked, some
from metaharness.trees import Tree

UNFINISHED = ("pending", "raced_out")  # `submit` and `reevaluate` run the rest of such a candidate's episodes


def as_draft(bench: Bench, proposal: Proposal, origin: Origin) -> Draft:
    """Store the files. Parents resolve by id or name only: `promoted` must tell a proposer nothing."""
    archive = bench.archive
    known = {candidate.name: candidate.id for candidate in archive.candidates.values()}
    known |= {identifier: identifier for identifier in archive.candidates}
    parents = list(dict.fromkeys(known[name] for name in proposal.parents if name in known))
    parents = parents or [archive.find("seed").id]
    tree = archive.repository.store(
        relinked(proposal.tree, archive.source(archive.candidates[parents[0]]), bench.links)
    )
    archive.repository.point(f"drafts/{tree}", tree)  # so that `git gc` keeps a draft that has no commit yet
    return Draft(
        name=proposal.name,
        tree=tree,
        origin=origin,
        parents=parents,
        hypothesis=proposal.hypothesis,
        problem=proposal.problem,
    )


def twin_of(archive: Archive, tree: str) -> Candidate | None:
    """The candidate of this study that has these very files, and has been or will be scored."""
    contenders = archive.enrolled("pending", "evaluated", "invalid", "raced_out")
    same = [candidate for candidate in contenders if candidate.tree == tree]
    return next((c for c in same if archive.status(c) != "invalid" or archive.totals(c).failed), None)


def trespass(bench: Bench, tree: str) -> str:
    """A proposal may build on an earlier seed too: the user's own files may have moved on since."""
    archive, editable = bench.archive, bench.config.harness.editable
    if editable is None:
        return ""
    seeds = [archive.find("seed"), *(candidate for candidate in archive.enrolled() if candidate.origin == "seed")]
    source = archive.repository.load(tree)
    problems = [out_of_bounds(editable, archive.source(seed), source, bench.links) for seed in seeds]
    return problems[0] if all(problems) else ""


def admit(bench: Bench, draft: Draft, iteration: int | None = None) -> Candidate:
    archive = bench.archive
    status: CandidateStatus = "pending"
    reason = ""
    if problem := draft.problem or ("" if draft.origin == "seed" else trespass(bench, draft.tree)):
        status, reason = "invalid", problem
    elif twin := twin_of(archive, draft.tree):
        status, reason = "duplicate", f"has the same files as {twin.id} ({twin.name})"
    candidate = archive.add_candidate(draft, (status, reason), iteration)
    if status != "pending":
        bench.auditor.audit(candidate)
    publish_evidence(archive, candidate)
    if status != "pending":
        _announce(bench, candidate)
    return candidate


async def judge(bench: Bench, candidate: Candidate, *, racing: bool = False) -> None:
    """Evaluate a candidate, as far as the budget goes with held-out kept back for it too."""
    forecast = Forecast(bench)
    forecast.keep_back(candidate)
    standing = bench.archive.standing(candidate)
    is_new = standing and standing.status == "pending" and standing.reason != CATCHING_UP
    race = Race(bench, candidate) if racing and is_new and candidate.iteration is not None else None
    await _evaluate(bench, candidate, partial(forecast.keep_back, candidate), race)


async def _evaluate(
    bench: Bench, candidate: Candidate, progressed: Callable[[], None] = lambda: None, race: Race | None = None
) -> None:
    async with bench.budget.deadline("search"):
        await Evaluation(bench, candidate, "search", progressed).on_search(race)
    _announce(bench, candidate)


def _announce(bench: Bench, candidate: Candidate) -> None:
    archive = bench.archive
    standing, best = archive.standing(candidate), archive.best
    assert standing is not None
    totals = archive.totals(candidate) if standing.status == "evaluated" else None
    bench.emit(Judged(candidate, standing, totals, archive.totals(best).score if best else None))
    if standing.status == "evaluated" and (memorised := archive.memorised(candidate)):
        bench.emit(Notice(f"{candidate.id} {candidate.name} has memorised episodes: {memorised}."))


def enrol_seed(bench: Bench, source: Tree) -> Candidate:
    """If the user has exported a candidate over their seed, that candidate is the seed now."""
    archive = bench.archive
    tree = archive.repository.store(source)
    seed = archive.seed if archive.seed and archive.seed.tree == tree else twin_of(archive, tree)
    if seed is None and archive.seed:
        changed = some(differences(archive.source(archive.seed), source))
        bench.emit(Notice(f"The seed has changed in {changed}, so it is a new candidate."))
    seed = seed or admit(bench, Draft(name="seed", tree=tree, origin="seed"))
    if archive.study.seed != seed.id:
        archive.record(archive.study.model_copy(update={"seed": seed.id}))
    return seed


async def judge_seed(bench: Bench, source: Tree) -> None:
    archive, seed = bench.archive, enrol_seed(bench, source)
    if archive.status(seed) != "evaluated" or missing(bench, seed, "search"):
        await _evaluate(bench, seed)
    standing = archive.standing(seed)
    if standing and standing.status == "pending":
        fix = (
            "The model answers other requests, and nothing was scored. Run the same command again, or correct the seed."
        )
        raise InfrastructureError(f"the seed {standing.reason}", fix)
    if standing and standing.status == "invalid":
        task = bench.config.task
        grader = (task.path or "task.py") if task.kind == "python" else FILE_NAME
        blamed = grader if re.search("episodes: the (grader|tests) ", standing.reason) else bench.config.harness.path
        where = archive.layout.root.parent / blamed
        raise UserError(f"the seed {standing.reason}", "Correct it, then run the same command again.", where=where)
    check_objectives(archive.totals(seed), bench.config.search.objectives)
    _warn_of_refusals(bench, seed)
    _warn_of_grader(bench, seed)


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
    if bench.config.task.kind != "command" or len(bench.archive.enrolled()) > 1:
        return
    if clash := next((f.detail for result in results for f in result.findings if f.kind == "grader_file"), None):
        bench.emit(Notice(f"The project's {clash}. If that file is a leftover, delete it."))
    elif all(result.score == bench.task.scale.failure for result in results):
        said = str(bench.archive.trace(results[0])[-1].get("output", "")).strip().rpartition("\n")[2][-300:]
        lacking = "A file that it lacks goes in `files` under [task]."
        bench.emit(Notice(f"The seed failed every episode. The grader's last words: {said!r}. {lacking}"))
