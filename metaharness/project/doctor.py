"""The `doctor` command: says whether a search can run, what its budget buys, and how small a gain it can prove.

It spends nothing and stores nothing.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack
from math import floor
from statistics import fmean, harmonic_mean

from metaharness.archive.candidates import count_proposed
from metaharness.archive.store import Archive
from metaharness.core import registry
from metaharness.core.amounts import show_dollars
from metaharness.core.config import Config, ModelConfig
from metaharness.core.errors import MetaharnessError
from metaharness.core.harness.needs import check_secrets, granted_needs
from metaharness.core.interrupts import run_to_end
from metaharness.core.records import Basis, Candidate
from metaharness.evaluation.audit.seal import refuse_broken_seal, refuse_leaky_files
from metaharness.evaluation.data import TaskData
from metaharness.models.budget import Amounts, Budget
from metaharness.models.prices import check_priced
from metaharness.project.files import ProjectFiles
from metaharness.project.results import DoctorResult
from metaharness.project.session import connect_model, open_project_sandbox
from metaharness.promotion import statistics
from metaharness.promotion.heldout import next_look_allowance
from metaharness.proposers.setup import ProposerSetup
from metaharness.sandboxes.cluster import on_cluster
from metaharness.search.forecast import check_episode_budget
from metaharness.tasks.base import Task
from metaharness.tasks.corpus import cleaning_notes
from metaharness.tasks.splits import near_duplicate_notes
from metaharness.tasks.splits.duplicates import near_duplicates

# Two harnesses that both score near 0.5 disagree on this share of the episodes, if the latent difficulty of an episode
# has a correlation of 0.5 between them.
_DISAGREEMENT = 1 / 3
# A gain of this share of the score's range is worth being able to prove.
_USEFUL_GAIN = 0.1


class _Findings:
    """Collects what each check found. A check that fails does not stop the others."""

    def __init__(self) -> None:
        self.checks: dict[str, str] = {}
        self.errors: dict[str, MetaharnessError] = {}

    def check(self, name: str, describe: Callable[[], str]) -> bool:
        """Run a check, and say whether it passed."""
        try:
            self.checks[name] = describe()
        except MetaharnessError as error:
            self.checks[name] = str(error)
            self.errors[name] = error
        return name not in self.errors


def diagnose(files: ProjectFiles) -> DoctorResult:
    """Run every check. The checks' names are keys of the JSON output."""
    config = files.config
    task = files.task()
    archive = files.archive()
    data = files.task_data(task, archive)

    findings = _Findings()
    findings.checks["episodes"] = _describe_episodes(data)
    if findings.check("seed", lambda: _check_seeds(files, task)):
        findings.check("seal", lambda: _check_seal(files, data, archive))
    has_sandbox = findings.check("sandbox", lambda: run_to_end(_check_sandbox(files, task)))
    if has_sandbox and config.search.executor == "ray":
        findings.check("cluster", lambda: run_to_end(_check_cluster(files, task)))
    findings.check("model", lambda: run_to_end(_check_model(files, config.model, "model")))
    if config.task.grader_model:
        findings.check("judge", lambda: run_to_end(_check_model(files, config.task.grader_model, "task.judge")))
    findings.check("proposer", lambda: run_to_end(_check_proposer(files, task)))
    if plugins := _describe_plugins():
        findings.checks["plug-ins"] = "\n".join(plugins)
    findings.check("budget", lambda: _check_budget(config, data, archive, Budget(files.limits(), archive)))
    smallest_gain, explanation = _detectable_gain(config, data, archive)
    findings.checks["detectable gain"] = explanation

    exit_status = max((error.exit_status for error in findings.errors.values()), default=0)
    return DoctorResult(findings.checks, list(findings.errors), smallest_gain, exit_status)


def _describe_episodes(data: TaskData) -> str:
    sizes = [
        f"{len(items):,} {split.replace('heldout', 'held-out')}"
        for split, items in sorted(data.splits.items.items())
        if items
    ]
    notes = [
        *data.splits.notices,
        *near_duplicate_notes(near_duplicates(data.splits)),
        *cleaning_notes(data.task, len(data.corpus)),
    ]
    return "\n".join([", ".join(sizes), *notes])


def _check_seeds(files: ProjectFiles, task: Task) -> str:
    seeds = files.seeds(task)
    check_secrets(files.config)
    lines = []
    for seed in seeds:
        granted_needs(seed.tree, files.config)
        size = "1 file" if len(seed.tree) == 1 else f"{len(seed.tree)} files"
        lines.append(f"{seed.name}: {size}" if seed.folder else size)
    return "\n".join(lines)


def _check_seal(files: ProjectFiles, data: TaskData, archive: Archive) -> str:
    refuse_leaky_files(data.seal_check, files.shown_files(data.task, files.seeds(data.task)))
    refuse_broken_seal(data.seal_check, archive)
    return "No held-out input appears in anything that the proposer can read."


async def _check_sandbox(files: ProjectFiles, task: Task) -> str:
    sandbox = await open_project_sandbox(files, task)
    return f"The {sandbox.name} sandbox starts. It confines: {', '.join(sandbox.enforces)}."


async def _check_cluster(files: ProjectFiles, task: Task) -> str:
    # No events are shown: the sandbox's check has shown them, and the finding names the nodes that are skipped.
    local = await open_project_sandbox(files, task, lambda event: None)
    cluster = await on_cluster(local, files.root, task.files, lambda event: None)
    return cluster.describe()


async def _check_model(files: ProjectFiles, config: ModelConfig | None, section: str) -> str:
    if config is None:
        return "None: the project file has no [model] section."
    if files.limits().usd is not None:
        check_priced(config, section)
    async with AsyncExitStack() as stack:
        await connect_model(files, config, stack)
    if config.runs_locally:
        return f"{config.name} loads."
    return f"{config.name} is configured. It was not called, so the server and the key are untested."


async def _check_proposer(files: ProjectFiles, task: Task) -> str:
    setup = ProposerSetup(files.config, files.root, task.files, files.emit, priced=files.limits().usd is not None)
    async with AsyncExitStack() as stack:
        await setup.open_model(stack)
    proposer = files.config.proposer
    return f"The {proposer.kind} proposer is ready. It is given the {proposer.evidence} of earlier candidates."


def _describe_plugins() -> list[str]:
    lines = []
    for seam in registry.GROUPS:
        for name, entries in registry.installed(seam).items():
            packages = " and ".join(registry.release(entry) for entry in entries)
            line = f"{seam} {name}, from {packages}"
            if registry.is_taken(seam, name):
                line += ": it cannot be used, because metaharness itself has that name"
            elif len(entries) > 1:
                line += ": it cannot be used, because several packages have that name"
            lines.append(line)
    return lines


def _seed_of(archive: Archive) -> Candidate | None:
    return archive.seed if archive.studies else None


def _check_budget(config: Config, data: TaskData, archive: Archive, budget: Budget) -> str:
    check_episode_budget(config, data, archive, budget.limits)
    search_runs = len(data.runs("search"))
    # The incumbent runs beside the finalists on held-out, and beside the shortlist on the selection split.
    final_runs = (config.search.finalists + 1) * len(data.runs("heldout"))
    final_runs += (config.search.shortlist + 1) * len(data.runs("selection"))
    sentences = [f"Each candidate runs {search_runs:,} episodes, and the held-out test runs up to {final_runs:,}."]

    cost = _cost_per_run(archive, budget)
    if cost and cost.usd:
        sentences.append(
            f"At the seed's cost, that is {show_dollars(cost.usd * search_runs)} and "
            f"{show_dollars(cost.usd * final_runs)}, not counting the proposer."
        )
    candidates_left: dict[str, float] = {}
    unscored_seeds = 0 if cost else len(config.harness.paths)
    for limit in ("episodes", "usd", "tokens"):
        per_run = getattr(cost or Amounts(episodes=1), limit)
        if per_run and getattr(budget.limits, limit) is not None:
            affordable_runs = budget.left(limit, "search") / per_run
            candidates_left[limit] = (affordable_runs - final_runs) / search_runs - unscored_seeds
    if budget.limits.candidates is not None:
        candidates_left["candidates"] = budget.limits.candidates - count_proposed(archive)
    if candidates_left:
        tightest = min(candidates_left, key=lambda limit: candidates_left[limit])
        count = max(0, floor(candidates_left[tightest]))
        if count:
            sentences.append(f"The limit on {tightest} leaves room for at most {count:,} more candidates.")
        else:
            sentences.append(f"The limit on {tightest} leaves no room for another candidate. Raise it to search on.")
    if cost is None:
        sentences.append("To measure what an episode costs, run `metaharness search --candidates 0`.")
    return "\n".join(sentences)


def _cost_per_run(archive: Archive, budget: Budget) -> Amounts | None:
    """Return what one episode costs the seed, including the judge, or None if the seed has no score yet."""
    seed = _seed_of(archive)
    if seed is None or archive.status(seed) != "evaluated":
        return None
    totals = archive.totals(seed)
    judge = budget.mean_judge_cost
    return Amounts(usd=(totals.usd or 0) + judge.usd, tokens=totals.tokens + judge.tokens, episodes=1)


def _detectable_gain(config: Config, data: TaskData, archive: Archive) -> tuple[float | None, str]:
    """Return the smallest true gain that the next look would prove four times in five, and an explanation."""
    scale = data.task.scale
    items = data.splits.items["heldout"]
    units = len({item.unit for item in items})  # The episodes of one group count as one observation.
    scores = _seed_scores(archive)
    is_pass_or_fail = set(scores) <= {scale.low, scale.high}

    if not is_pass_or_fail:
        # With a correlation of 0.5, the difference of two scores varies as much as one score does.
        variance = statistics.spread([[(score, 0.0)] for score in scores])
        assumption = "scores vary as the seed's do, and that two harnesses' scores have a correlation of 0.5"
    elif scale.span is None:
        return None, "The scores have no bounds, so this is known only once the seed has run."
    else:
        variance = _DISAGREEMENT * scale.span**2
        assumption = "each episode passes or fails, and that two harnesses disagree on a third of them"

    dataset_sizes = [len(splits.items["heldout"]) for splits in data.splits.parts.values()]
    has_unequal_datasets = len(set(dataset_sizes)) > 1
    if has_unequal_datasets:  # Each dataset has the same weight, so the episodes of a small one count for more.
        variance *= fmean(dataset_sizes) / harmonic_mean(dataset_sizes)
    basis: Basis
    if not scale.span:
        basis = "approximate"
    elif is_pass_or_fail and config.search.trials == 1 and units == len(items) and not has_unequal_datasets:
        basis = "mcnemar"
    else:
        basis = "betting"

    span = scale.span or 10 * variance**0.5 or 1  # Without bounds, ten standard deviations stand in for the range.
    relative_variance = variance / span**2
    allowance = next_look_allowance(archive, data)
    alpha = allowance.alpha(config.search.finalists, config.promotion.rule)
    share = statistics.smallest_gain(units, relative_variance, basis, alpha)

    subject = f"{units:,} held-out {'episodes' if units == len(items) else 'groups of episodes'}"
    if share:
        sentences = [f"{subject} can prove a gain of {share * span:.3g} or more, 4 times in 5."]
    else:
        sentences = [f"{subject} are too few to prove a gain."]
    if share is None or share > _USEFUL_GAIN:
        needed = statistics.units_needed(_USEFUL_GAIN, relative_variance, basis, alpha)
        sentences.append(f"A gain of {_USEFUL_GAIN * span:.3g} takes about {needed:,}.")
    sentences.append(f"This is for {config.search.finalists} finalists. It assumes that {assumption}.")
    if allowance.ordinal > 1:
        sentences.append(
            f"The next held-out test is number {allowance.ordinal} on these episodes, and each is stricter than the "
            "last. `metaharness retire` replaces them with unused ones."
        )
    return (None if share is None else share * span), "\n".join(sentences)


def _seed_scores(archive: Archive) -> list[float]:
    seed = _seed_of(archive)
    if seed is None:
        return []
    return [result.score for result in archive.results(seed, "search").values() if result.score is not None]
