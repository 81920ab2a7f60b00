"""What `list`, `frontier`, `show`, `trace` and `diff` say, as JSON values."""

from collections.abc import Sequence

from metaharness.archive.store import Archive, carry_over
from metaharness.core.errors import UserError
from metaharness.core.records import SEALED, Candidate, Json, Look, Result, Split, Verdict
from metaharness.core.trees import File
from metaharness.evaluation.audit.review import review
from metaharness.report.behaviour import aligned, behaviour
from metaharness.report.diffs import unified
from metaharness.search.frontier import frontier

Row = dict[str, Json]
Grid = tuple[list[str], list[list[str]]]  # a table's headings and cells


def label(candidate: Candidate) -> str:
    return f"{candidate.name} ({candidate.id})"


def reviews(archive: Archive, candidate: Candidate) -> dict[str, dict[str, list[str]]]:
    """What it needs, imports and runs that its parents did not and, if they are others, that its seed did not."""
    parents = [archive.candidates[parent] for parent in candidate.parents]
    seeds = [ancestor for ancestor in archive.lineage(candidate)[1:] if ancestor.origin == "seed"][:1]
    return {
        " and ".join(other.name for other in others): review(
            archive.source(candidate), list(map(archive.source, others))
        )
        for others in (parents, seeds)
        if others
    }


def _row(archive: Archive, candidate: Candidate) -> Row:
    """A partial score is never shown as a candidate's score."""
    standing, totals = archive.standing(candidate), archive.totals(candidate)
    measured = totals.model_dump(exclude={"floor"})
    if standing is None or standing.status != "evaluated":
        measured |= dict.fromkeys(("score", "tokens", "usd", "seconds"))
        measured.pop("datasets", None)
    return {
        **candidate.model_dump(include={"id", "name"}),
        "status": standing.status if standing else "set aside",
        **measured,
        **candidate.model_dump(mode="json", include={"parents", "hypothesis", "origin", "iteration", "commit_sha"}),
        "reason": standing.reason
        if standing
        else f"belongs to an earlier study. To score it again: {carry_over(candidate)}",
        "promoted": candidate == archive.promoted,
    }


def list_rows(archive: Archive, objectives: Sequence[str]) -> list[Row]:
    if not archive.studies:
        return []
    front = {candidate.id for candidate in frontier(archive, objectives)}
    return [_row(archive, candidate) | {"frontier": candidate.id in front} for candidate in archive.in_study()]


def frontier_rows(archive: Archive, objectives: Sequence[str]) -> list[Row]:
    front = frontier(archive, objectives) if archive.studies else []
    return [_row(archive, candidate) | {"frontier": True} for candidate in front]


def ruling(look: Look, verdict: Verdict) -> str:
    """Several may pass the test, and only the winner is promoted."""
    passed = "runner-up" if verdict.candidate != look.winner else "proven" if look.waits else "promoted"
    return passed if verdict.verdict == "promoted" else verdict.verdict


def _judged(look: Look, verdict: Verdict) -> Row:
    return verdict.model_dump() | {"ruling": ruling(look, verdict)}


def details(archive: Archive, candidate: Candidate, *, unseal: bool) -> Row:
    splits: list[Split] = ["search", *SEALED] if unseal else ["search"]
    shown = {"split", "episode", "trial", "status", "score", "answer", "error"}
    return _row(archive, candidate) | {
        "files": {name: len(file.data) for name, file in sorted(archive.source(candidate).items())},
        "setup": archive.setup_cost(candidate).model_dump(),
        "findings": [finding.model_dump() for finding in archive.findings(candidate, sealed=True)],
        "direction": archive.scale.direction,
        "outcome": [
            {"parent": parent} | found
            for parent in candidate.parents
            if (found := behaviour(archive, archive.candidates[parent], candidate))
        ],
        "heldout": [
            {"look": look.number, "incumbent": look.incumbent, "score": look.totals[candidate.id].score}
            | next((_judged(look, v) for v in look.verdicts if v.candidate == candidate.id), {})
            for look in archive.looks
            if candidate.id in look.totals
        ],
        "results": [
            result.model_dump(include=shown)
            for split in splits
            for result in archive.results(candidate, split).values()
        ],
    }


def find_run(archive: Archive, candidate: Candidate, episode: str, trial: int, *, unseal: bool) -> Result:
    """`episode` may be the start of an id. Sealed, a held-out id gets the same answer as one that does not exist."""
    splits: list[Split] = ["search", "train", *SEALED] if unseal else ["search", "train"]
    found = [
        result
        for split in splits
        for result in archive.results(candidate, split).values()
        if result.episode.startswith(episode) and result.trial == trial
    ]
    if len(found) != 1:
        problem = f"{candidate.name} has {len(found) or 'no'} episodes whose id starts with {episode!r}"
        problem += f" in trial {trial}" if trial else ""
        sealed = "" if unseal else " A held-out episode needs --unseal."
        raise UserError(problem, f"`metaharness show {candidate.id} --episodes` lists them.{sealed}")
    return found[0]


def difference(archive: Archive, a: Candidate, b: Candidate) -> Row:
    return {
        "a": _row(archive, a),
        "b": _row(archive, b),
        "behaviour": behaviour(archive, a, b),
        "heldout": [
            {"look": look.number, "incumbent": look.incumbent} | _judged(look, verdict)
            for look in archive.looks
            for verdict in look.verdicts
            if {look.incumbent, verdict.candidate} == {a.id, b.id}
        ],
        "review": review(archive.source(b), [archive.source(a)]),
        "files": changed_files(archive, a, b),
    }


def alignment(archive: Archive, a: Candidate, b: Candidate, episode: str, trial: int, *, unseal: bool) -> Row:
    first = find_run(archive, a, episode, trial, unseal=unseal)
    second = find_run(archive, b, first.episode, trial, unseal=unseal)
    found = {"episode": first.episode, "trial": trial, "score_a": first.score, "score_b": second.score}
    return found | aligned(archive.trace(first), archive.trace(second))


def changed_files(archive: Archive, a: Candidate, b: Candidate) -> list[Row]:
    old, new = archive.source(a), archive.source(b)
    return [
        {
            "path": path,
            "change": "added" if path not in old else "deleted" if path not in new else "modified",
            "patch": _patch(path, old.get(path), new.get(path)),
        }
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]


def _patch(path: str, old: File | None, new: File | None) -> str:
    if old and new and old.data == new.data:
        return f"{path} is {'now' if new.executable else 'no longer'} executable\n"
    try:
        texts = [file.data.decode() if file else "" for file in (old, new)]
    except UnicodeDecodeError:
        return f"Binary file {path} differs\n"
    names = f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null"
    return unified(texts[0], texts[1], *names)
