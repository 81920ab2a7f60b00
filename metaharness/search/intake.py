"""From a harness that was handed in to a judged candidate."""

from collections.abc import Callable
from functools import partial

from metaharness.archive.evidence import publish_evidence
from metaharness.archive.store import Archive
from metaharness.core.events import Judged, Notice
from metaharness.core.records import Candidate, CandidateState, Draft, Origin
from metaharness.core.seed import out_of_bounds, relinked
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import Evaluation
from metaharness.proposers.base import Proposal
from metaharness.search.forecast import Forecast
from metaharness.search.racing import Race

UNFINISHED = ("pending", "raced_out")  # `submit` and `reevaluate` run the rest of such a candidate's episodes


def as_draft(bench: Bench, proposal: Proposal, origin: Origin) -> Draft:
    """Store the files. Parents resolve by id or name only: `promoted` must tell a proposer nothing."""
    archive = bench.archive
    known = {"seed": archive.find("seed").id} | {c.name: c.id for c in archive.candidates.values()}
    known |= {identifier: identifier for identifier in archive.candidates}
    parents = list(dict.fromkeys(known[name] for name in proposal.parents if name in known))
    parents = parents or [archive.find("seed").id]
    first = archive.candidates[parents[0]]
    tree = archive.repository.store(relinked(proposal.tree, archive.source(first), bench.links_of(first)))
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
    contenders = archive.in_study("pending", "evaluated", "invalid", "raced_out")
    same = [candidate for candidate in contenders if candidate.tree == tree]
    return next((c for c in same if archive.status(c) != "invalid" or archive.totals(c).failed), None)


def trespass(bench: Bench, tree: str) -> str:
    """A proposal may build on an earlier seed too: the user's own files may have moved on since."""
    archive, editable = bench.archive, bench.config.harness.editable
    if editable is None:
        return ""
    seeds = [
        archive.find("seed"),
        *archive.seeds,
        *(candidate for candidate in archive.in_study() if candidate.origin == "seed"),
    ]
    source = archive.repository.load(tree)
    problems = [out_of_bounds(editable, archive.source(seed), source, bench.links_of(seed)) for seed in seeds]
    return problems[0] if all(problems) else ""


def admit(bench: Bench, draft: Draft, iteration: int | None = None, *, folder: str = "") -> Candidate:
    archive = bench.archive
    status: CandidateState = "pending"
    reason = ""
    if problem := draft.problem or ("" if draft.origin == "seed" else trespass(bench, draft.tree)):
        status, reason = "invalid", problem
    elif twin := twin_of(archive, draft.tree):
        status, reason = "duplicate", f"has the same files as {twin.id} ({twin.name})"
    candidate = archive.add_candidate(draft, status, reason, iteration, folder)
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
    is_new = standing and standing.status == "pending" and standing.cause != "catching_up"
    race = Race(bench, candidate) if racing and is_new and candidate.iteration is not None else None
    await evaluate(bench, candidate, partial(forecast.keep_back, candidate), race)


async def evaluate(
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
