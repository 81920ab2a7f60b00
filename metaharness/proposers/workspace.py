"""Puts a proposer's workspace together. Nothing here may depend on held-out results or on a verdict."""

import shutil
from dataclasses import replace
from pathlib import Path

from metaharness.archive.notes import read_notes
from metaharness.archive.rows import without_details
from metaharness.core import amounts
from metaharness.core.amounts import show_score
from metaharness.core.needs import listed
from metaharness.core.records import Candidate, Json, digest
from metaharness.core.resources import template
from metaharness.core.trees import staged, write_tree
from metaharness.evaluation.bench import Setting
from metaharness.models.budget import LIMITS
from metaharness.proposers.base import Workspace
from metaharness.proposers.evidence import publish_reduced

_BEST_SHOWN, _LATEST_SHOWN = 8, 12


def prepare_workspace(setting: Setting, iteration: int, wanted: int, *, by_hand: Path | None = None) -> Workspace:
    """`by_hand` is a scratch folder, for a reader that may not write to the archive."""
    archive, config = setting.archive, setting.config
    notes = read_notes(archive)
    candidates = archive.in_study()
    latest = [candidate for candidate in archive.in_study("evaluated") if not archive.is_superseded(candidate)]
    best = sorted(latest, key=lambda candidate: -archive.rank_score(archive.totals(candidate)))
    shown = {candidate.id for candidate in (*best[:_BEST_SHOWN], *candidates[-_LATEST_SHOWN:], *archive.seeds)}
    brief = template("BRIEF.md").render(
        task=setting.task,
        config=config,
        study=archive.study,
        labels={name: part.labels for name, part in setting.parts.items() if part.labels},
        train=len(setting.splits.items["train"]),
        corpus=len(setting.corpus),
        rows=[_row(setting, candidate) for candidate in candidates if candidate.id in shown],
        unlisted=len(candidates) - len(shown),
        best=best[0].id if best else archive.study.seed,
        notes=sorted(notes)[:20],
        imports=archive.imports if config.proposer.evidence == "traces" else [],
        ceiling=listed(config.harness.allow),
        iteration=iteration,
        wanted=wanted,
        by_hand=by_hand is not None,
        budget=_budget_left(setting),
        metered=any(getattr(setting.budget.limits, limit) is not None for limit in LIMITS),
    )
    folder = archive.layout.evidence(archive.study.id)
    if config.proposer.evidence != "traces":
        folder = by_hand or archive.layout.reduced(archive.study.id, config.proposer.evidence)
        publish_reduced(setting, folder)
    return Workspace(iteration, brief, folder, notes, wanted, archive.scale.sign)


def resumable(setting: Setting, workspace: Workspace) -> Workspace:
    """An iteration that was cut short gets its first brief again, with the budget that was left then.

    Its requests then repeat, and are answered with the replies that were paid for.
    """
    archive, config = setting.archive, setting.config
    scope = digest(
        [archive.study.id, workspace.iteration, len(archive.imports), setting.task.description],
        [config.proposer.model_dump(), config.harness.model_dump(), setting.budget.limits.model_dump()],
        [archive.study.search_episodes, archive.study.seed],
    )
    replies = archive.replies("proposer")
    if (brief := replies.get(scope)) is None:
        replies.put(scope, brief := workspace.brief)
    return replace(workspace, brief=brief, scope=scope)


def _row(setting: Setting, candidate: Candidate) -> dict[str, Json]:
    standing, totals = setting.archive.standing(candidate), setting.archive.totals(candidate)
    assert standing is not None
    scored = standing.status == "evaluated"
    told = standing.reason if setting.config.proposer.evidence == "traces" else without_details(standing)
    found = setting.archive.findings(candidate, sealed=False)
    reason = told
    if len(told.splitlines()) > 1 and told != without_details(standing):  # a traceback's last line says the most
        reason = f"{without_details(standing)}: {told.splitlines()[-1]}"
    if (rebase := setting.archive.rebase_of(candidate)) and setting.archive.is_superseded(candidate):
        reason = f"built on an earlier seed; build on {rebase.result}, which has its changes on the latest one"
    if any(finding.kind.startswith("memorised") for finding in found):
        reason = "CANNOT BE PROMOTED: it has memorised search episodes, and so has any copy of it"
    return {
        "id": candidate.id,
        "name": candidate.name,
        "parents": " ".join(candidate.parents),
        "score": show_score(totals.floor) if scored else standing.status,
        "tokens": f"{totals.tokens:.0f}" if scored else "",
        "failed": totals.failed if scored else "",
        "remark": " ".join((reason or candidate.hypothesis).replace("|", "/").split()),
    }


def _budget_left(setting: Setting) -> list[str]:
    budget = setting.budget
    shows = {
        "usd": amounts.show_dollars,
        "tokens": "{:,.0f} tokens".format,
        "episodes": "{:,.0f} episodes".format,
        "time": amounts.show_seconds,
    }
    left = [
        show(max(0, budget.left(limit, "proposer")))
        for limit, show in shows.items()
        if getattr(budget.limits, limit) is not None
    ]
    if budget.limits.candidates is not None:
        left.insert(0, f"{max(0, budget.limits.candidates - setting.archive.proposed)} candidates")
    return left


def write_workspace(workspace: Workspace, folder: Path) -> None:
    """A copy for work by hand. In a folder that is a workspace already, notes and proposals are kept."""
    if (folder / "BRIEF.md").is_file() and (folder / "archive/candidates").is_dir():
        shutil.rmtree(folder / "archive")
        (folder / "BRIEF.md").unlink()
    with staged(folder) as scratch:
        (scratch / "BRIEF.md").write_text(workspace.brief)
        shutil.copytree(workspace.archive, scratch / "archive", ignore=shutil.ignore_patterns(".writing-*"))
        for name, tree in (("notes", workspace.notes), ("proposals", {})):
            if not (folder / name).is_dir():
                write_tree(tree, scratch / name)
