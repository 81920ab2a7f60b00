# DEPRECATED: use verify.verify_archive and replay.replay_candidate
"""Works scores and verdicts out again, and looks for held-out content where it must not be."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import isclose

from metaharness.archive.store import Archive
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.records import SEALED, Json, Look, Result, Verdict, digest
from metaharness.evaluation.audit.seal import SealCheck, proposer_visible_files
from metaharness.evaluation.bench import Setting
from metaharness.evaluation.study import grader_part
from metaharness.report.integrity.hashes import named
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Changes


def can_regrade(setting: Setting) -> bool:
    """A world is gone once its episode ends, a judge must be paid, and another grader would give other scores."""
    is_same_grader = setting.archive.study.parts["grader"] == grader_part(setting.task)
    return is_same_grader and not (setting.task.has_world or setting.config.task.judge)


async def regrade(setting: Setting, sandbox: Sandbox, counts: Counter[str]) -> list[str]:
    """Artifacts are not stored whole, so a run that left some is passed over."""
    archive, faults, scores = setting.archive, [], dict[str, float | None]()
    items = {item.id: item for found in setting.splits.items.values() for item in found}
    found = (runs for (study, *_), runs in archive.all_results.items() if study == archive.study.id)
    for result in (r for runs in found for r in runs.values() if r.status == "ok" and r.episode in items):
        with suppress(OSError, ValueError, LookupError, TypeError, UnavailableError):  # a damaged trace is told already
            if setting.config.task.kind == "command" and any("artifacts" in e for e in archive.trace(result)):
                continue
            if (key := digest(result.episode, result.answer)) not in scores:
                attempt = setting.task.attempt(items[result.episode].episode, sandbox)
                try:
                    scores[key] = (await attempt.grade(result.answer, Changes())).score
                except HarnessError:
                    scores[key] = None
                finally:
                    await attempt.close()
            counts["scores recomputed"] += 1
            if (score := scores[key]) is None or not isclose(score, result.score or 0, rel_tol=1e-9, abs_tol=1e-12):
                faults.append(f"{named(result)}: the grader gives its answer another score")
    return faults


def check_verdicts(setting: Setting, counts: Counter[str]) -> Iterator[str]:
    archive = setting.archive
    for look in (look for look in archive.all_looks.values() if look.verdicts):
        if not look.units and (look.study, look.episodes) == (
            archive.study.id,
            setting.heldout_runs,
        ):  # before format 3
            units = {item.id: item.unit for item in setting.splits.items["heldout"]}
            look = look.model_copy(update={"units": units, "trials": setting.config.search.trials})
        yield from _check_look(archive.within(archive.studies[look.study]), look, counts)
    looked = {(look.study, name) for look in archive.all_looks.values() for name in (look.incumbent, *look.finalists)}
    looked |= {(study.id, study.seed or "") for study in archive.studies.values() if archive.all_looks}  # in controls
    for (study, _, split), found in archive.all_results.items():
        for name in (
            {result.candidate for result in found.values()} if split == "heldout" and study in archive.studies else ()
        ):
            if (study, name) not in looked and archive.candidates[name].origin != "seed":
                yield f"{name}: it has held-out results, and the look that ran them is missing"
    for name in sorted({name for record in archive.activations for name in record.stack}):
        if archive.proof(archive.candidates[name]) is None:
            yield f"{name}: it was promoted, and no verdict proves it"


def _check_look(archive: Archive, look: Look, counts: Counter[str]) -> Iterator[str]:
    from metaharness.promotion.decision import decide

    runs = [(episode, trial) for trial in range(look.trials) for episode in look.units]
    results: dict[str, list[Result]] = {}
    for name in (look.incumbent, *look.finalists):
        found = archive.all_results.get((look.study, archive.candidates[name].tree, "heldout"), {})
        if lost := [run for run in runs if run not in found]:
            yield from (f"{name}, heldout episode {episode}, trial {n}: its result is missing" for episode, n in lost)
            return
        results[name] = [found[run].model_copy(update={"group_id": look.units[run[0]]}) for run in runs]
    # A later look may have made up for runs that were unavailable in this one.
    refilled = any(sum(r.score is None for r in results[name]) < look.totals[name].unavailable for name in results)
    if not runs or (refilled and look != archive.looks[-1]):
        counts["verdicts that cannot be recomputed"] += len(look.verdicts)
        return
    blocked = {verdict.candidate: "blocked" for verdict in look.verdicts if verdict.blocked}
    again = decide(look, results, archive.scale, blocked)
    for stored, worked in zip(look.verdicts, again.verdicts, strict=False):
        counts["verdicts recomputed"] += 1
        if not _agree(_figures(look, stored), _figures(again, worked)):
            yield f"{stored.candidate}: its verdict in look {look.number} does not follow from the held-out results"


def _figures(look: Look, verdict: Verdict) -> list[Json]:
    totals = [look.totals[name].model_dump() for name in (verdict.candidate, look.incumbent) if name in look.totals]
    return list(_leaves([look.winner, verdict.model_dump(exclude={"cause", "reason", "claim", "needed"}), totals]))


def _leaves(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _agree(stored: list[Json], worked: list[Json]) -> bool:
    """Another machine may round differently."""
    pairs = zip(stored, worked, strict=False)
    return len(stored) == len(worked) and all(
        isclose(a, b, abs_tol=1e-9) if isinstance(a, float) and isinstance(b, float) else a == b for a, b in pairs
    )


def check_audits(setting: Setting, counts: Counter[str]) -> Iterator[str]:
    """One that was made on other episodes, or by other checks, is made again by the next command that writes."""
    archive = setting.archive
    for candidate in archive.in_study("evaluated") if archive.study.scale else []:
        stored, worked = archive.audits.get((archive.study.id, candidate.id)), setting.auditor.examine(candidate)
        counts["audits"] += 1
        if stored is None or (worked and worked.basis == stored.basis and worked != stored):
            yield f"{candidate.id}: its audit is missing or was changed"


def check_seal(setting: Setting, counts: Counter[str]) -> Iterator[str]:
    archive = setting.archive
    counts["files on the search side"] += sum(1 for _ in proposer_visible_files(archive))
    for leak in SealCheck(setting.task, setting.splits, thorough=True).in_archive(archive):
        yield f"{leak.file} has the input of {leak.item.episode.split} episode {leak.item.id}"
    for result in archive.result_journals["search"].read():
        if result.split in SEALED:
            yield f"{named(result)}: its result is on the search side"
