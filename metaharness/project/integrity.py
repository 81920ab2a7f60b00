"""`verify` and `replay`. They change no record, call no model, and need no key."""

import time
from collections import Counter
from dataclasses import replace

from metaharness.archive.lock import writer
from metaharness.core.config import BudgetConfig
from metaharness.core.interrupts import run_to_end
from metaharness.evaluation.bench import Bench
from metaharness.models.gateway import Gateway
from metaharness.project.state import Project
from metaharness.report.integrity import hashes, recomputing
from metaharness.report.integrity.replay import Difference, Recording, replay
from metaharness.sandboxes.base import Sandbox
from metaharness.sandboxes.host import Host


def verify(project: Project, *, regrade: bool) -> tuple[list[str], dict[str, int]]:
    """What is wrong, and how much was checked. A search that is under way may be caught between two of its writes."""
    project.archive().find("seed")
    before = project.layout.sizes()
    faults, counts = _verify(project, regrade)
    if faults and (writer(project.layout) or project.layout.sizes() != before):
        time.sleep(1)
        lasting = set(_verify(project, regrade)[0])
        faults = [fault for fault in faults if fault in lasting]
    return faults, counts


def _verify(project: Project, regrade: bool) -> tuple[list[str], dict[str, int]]:
    counts: Counter[str] = Counter()

    async def recomputed() -> list[str]:
        sandbox: Sandbox = Host(project.config.sandbox)  # only a command grader starts one
        if project.config.task.kind == "command":
            sandbox = await project.open_sandbox(setting.task, project.emit)
        return await recomputing.regrade(setting, sandbox, counts)

    setting = project.setting(project.task(), BudgetConfig())
    archive = setting.archive
    faults = [*hashes.check_results(archive, counts), *hashes.check_candidates(archive, counts)]
    faults += hashes.check_database(archive)
    faults += [] if faults else recomputing.check_audits(setting, counts)  # it needs sound sources
    faults += run_to_end(recomputed()) if regrade and recomputing.can_regrade(setting) else []
    faults += [*recomputing.check_verdicts(setting, counts), *recomputing.check_seal(setting, counts)]
    return faults, dict(+counts)


def replay_candidate(project: Project, name: str, episode: str) -> tuple[int, list[Difference]]:
    config, task = project.config, project.task()
    setting = project.setting(task, BudgetConfig())
    candidate = setting.archive.find(name)
    setting = replace(setting, archive=setting.archive.as_of(candidate))

    async def work() -> tuple[int, list[Difference]]:
        sandbox = await project.open_sandbox(task, project.emit)
        await task.prepare(sandbox, project.emit)
        gateway = Gateway(config.model, Recording(), None) if config.model else None
        return await replay(
            Bench(**vars(setting), sandbox=sandbox, gateway=gateway, emit=project.emit), candidate, episode
        )

    return run_to_end(work())
