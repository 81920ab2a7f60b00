"""`doctor`: whether a search can run, what it could show, and what the budget buys. It spends and stores nothing."""

from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from math import floor
from statistics import fmean, harmonic_mean

from metaharness.core import amounts, registry
from metaharness.core.config import ModelConfig
from metaharness.core.errors import MetaharnessError
from metaharness.core.interrupts import run_to_end
from metaharness.core.needs import check_secrets, granted
from metaharness.core.records import Basis
from metaharness.evaluation.audit.seal import refuse_broken_seal, refuse_leaky_files
from metaharness.evaluation.bench import Setting
from metaharness.models import open_model
from metaharness.models.gateway import check_priced
from metaharness.project.state import Project
from metaharness.promotion import statistics
from metaharness.promotion.heldout import allowance_for
from metaharness.proposers.choice import ProposerChoice
from metaharness.sandboxes.cluster import on_cluster
from metaharness.search.forecast import refuse_hopeless_budget
from metaharness.tasks.corpus import cleaning_notes
from metaharness.tasks.duplicates import near_duplicates
from metaharness.tasks.splits import near_duplicate_notes

_DISAGREEMENT = (
    1 / 3
)  # of two harnesses that score near 0.5, where episodes' difficulty has a latent correlation of 0.5
_WORTH_HAVING = 0.1  # of the range


@dataclass
class Diagnosis:
    """`checks` has a finding under each name, and `failures` the names that are in the way."""

    checks: dict[str, str] = field(default_factory=dict)
    failures: dict[str, int] = field(default_factory=dict)  # with the exit status that each calls for
    smallest_gain: float | None = None

    def check(self, name: str, look: Callable[[], str]) -> None:
        try:
            self.checks[name] = look()
        except MetaharnessError as error:
            self.checks[name], self.failures[name] = str(error), error.exit_status


def diagnose(project: Project) -> Diagnosis:
    setting, found = project.setting(project.task(), project.limits()), Diagnosis()
    sizes = [f"{len(items):,} {split}" for split, items in sorted(setting.splits.items.items()) if items]
    notes = [*setting.splits.notices, *near_duplicate_notes(near_duplicates(setting.splits))]
    notes += cleaning_notes(setting.task, len(setting.corpus))
    found.checks["episodes"] = "\n".join([", ".join(sizes).replace("heldout", "held-out"), *notes])
    found.check("seed", lambda: _seed(project, setting))
    if "seed" not in found.failures:
        found.check("seal", lambda: _seal(project, setting))
    found.check("sandbox", lambda: run_to_end(_sandbox(project, setting)))
    if project.config.search.executor == "ray" and "sandbox" not in found.failures:
        found.check("cluster", lambda: run_to_end(_cluster(project, setting)))
    found.check("model", lambda: run_to_end(_model(project, setting, project.config.model, "model")))
    if judge := project.config.task.judge:
        found.check("judge", lambda: run_to_end(_model(project, setting, judge, "task.judge")))
    found.check("proposer", lambda: run_to_end(_proposer(project, setting)))
    if plugins := list(_plugins()):
        found.checks["plug-ins"] = "\n".join(plugins)
    found.check("budget", lambda: _budget(setting))
    found.smallest_gain, found.checks["detectable gain"] = _detectable(setting)
    return found


def _plugins() -> Iterator[str]:
    for seam in registry.GROUPS:
        for name, entries in registry.installed(seam).items():
            unusable = (
                "its name is metaharness's own" if registry.is_taken(seam, name) else "they clash" * (len(entries) > 1)
            )
            makers = " and ".join(map(registry.release, entries))
            yield f"{seam} {name}, from {makers}" + f": cannot be used, as {unusable}" * bool(unusable)


def _seed(project: Project, setting: Setting) -> str:
    seeds = project.seeds(setting.task)
    check_secrets(project.config)
    for seed in seeds:
        granted(seed.tree, project.config)
    return "\n".join(f"{seed.name}: " * bool(seed.folder) + f"{len(seed.tree)} files" for seed in seeds)


def _seal(project: Project, setting: Setting) -> str:
    refuse_leaky_files(setting.seal_check, project.shown_files(setting.task, project.seeds(setting.task)))
    refuse_broken_seal(setting.seal_check, setting.archive)
    return "nothing that a proposer reads quotes a held-out input"


async def _sandbox(project: Project, setting: Setting) -> str:
    sandbox = await project.open_sandbox(setting.task, project.emit)
    return f"{sandbox.name} starts, and confines {', '.join(sandbox.enforces)}"


async def _cluster(project: Project, setting: Setting) -> str:
    # Quietly: the sandbox's check has had its say, and the finding names the nodes that are passed over.
    local = await project.open_sandbox(setting.task, lambda event: None)
    return (await on_cluster(local, project.root, setting.task.files, lambda event: None)).describe()


async def _model(project: Project, setting: Setting, config: ModelConfig | None, section: str) -> str:
    if config is None:
        return "none"
    if setting.budget.limits.usd is not None:
        check_priced(config, section)
    await (await open_model(config, project.root, project.emit)).close()
    return f"{config.name} " + ("loads" if config.provider == "local" else "is set up; no call was made to it")


async def _proposer(project: Project, setting: Setting) -> str:
    priced = setting.budget.limits.usd is not None
    async with AsyncExitStack() as stack:
        await ProposerChoice(project.config, project.root, setting.task.files, project.emit, priced=priced).open(stack)
    return f"{project.config.proposer.kind}, reading {project.config.proposer.evidence}"


def _budget(setting: Setting) -> str:
    refuse_hopeless_budget(setting)
    archive, budget, config = setting.archive, setting.budget, setting.config.search
    search, selection = len(setting.runs("search")), len(setting.runs("selection"))
    closing = (config.finalists + 1) * len(setting.runs("heldout")) + (config.shortlist + 1) * selection
    text = f"Each candidate takes {search:,} runs, and the held-out stage up to {closing:,}."
    seed = archive.seed if archive.studies else None
    totals = archive.totals(seed) if seed and archive.status(seed) == "evaluated" else None
    if totals:
        judging = budget.judging
        totals = totals.model_copy(
            update={"usd": (totals.usd or 0) + judging.usd, "tokens": totals.tokens + judging.tokens}
        )
    each = {"episodes": 1.0} | ({"usd": totals.usd or 0, "tokens": totals.tokens} if totals else {})
    room = {
        limit: (budget.left(limit, "search") / cost - closing) / search
        - (totals is None) * len(setting.config.harness.paths)
        for limit, cost in each.items()
        if cost and getattr(budget.limits, limit) is not None
    }
    room |= {} if budget.limits.candidates is None else {"candidates": budget.limits.candidates - archive.proposed}
    if totals and totals.usd:
        text += f" At the seed's cost that is {amounts.show_dollars(totals.usd * search)} and "
        text += f"{amounts.show_dollars(totals.usd * closing)}, without the proposer."
    if room:
        limit = min(room, key=room.__getitem__)
        text += f" The {limit} budget has room for at most {max(0, floor(room[limit])):,} more candidates."
    return text + " `metaharness search --candidates 0` measures what a run costs." * (totals is None)


def _detectable(setting: Setting) -> tuple[float | None, str]:
    archive, scale, config = setting.archive, setting.task.scale, setting.config
    items = setting.splits.items["heldout"]
    units, finalists = len({item.unit for item in items}), config.search.finalists
    seed = archive.seed if archive.studies else None
    scores = [r.score for r in archive.results(seed, "search").values() if r.score is not None] if seed else []
    graded = not set(scores) <= {scale.low, scale.high}
    basis: Basis = "betting" if graded or config.search.trials > 1 or units < len(items) else "mcnemar"
    if graded:  # with a correlation of 0.5, a difference varies as much as a score does
        variance = statistics.spread([[(score, 0.0)] for score in scores])
        assumed = "scores vary as the seed's do, and two harnesses' correlate at 0.5"
    elif scale.span is None:
        return None, "The scores have no bound, so this is known only once the seed has run."
    else:
        variance, assumed = (
            _DISAGREEMENT * scale.span**2,
            "scores are pass or fail, and two harnesses differ on a third",
        )
    if len(set(sizes := [len(part.items["heldout"]) for part in setting.splits.parts.values()])) > 1:
        basis, variance = "betting", variance * fmean(sizes) / harmonic_mean(sizes)  # the small ones weigh more
    basis = basis if scale.span else "approximate"
    span = scale.span or 10 * variance**0.5 or 1
    allowance = allowance_for(setting)
    alpha = allowance.alpha(finalists, config.promotion.rule)
    share = statistics.smallest_gain(units, variance / span**2, basis, alpha)
    gain = f"a gain of {share * span:.3g}, the smallest that is promoted 4 times in 5" if share else "no gain reliably"
    kind = "episodes" if units == len(items) else "groups"
    text = f"With {finalists} finalists, {units:,} held-out {kind} can show {gain}."
    if share is None or share > _WORTH_HAVING:
        needed = statistics.units_needed(_WORTH_HAVING, variance / span**2, basis, alpha)
        text += f" A gain of {_WORTH_HAVING * span:.3g} takes about {needed:,}."
    text += f" This assumes that {assumed}."
    if allowance.ordinal > 1:
        text += (
            f" The next look is number {allowance.ordinal} on these episodes; `metaharness retire` swaps in new ones."
        )
    return share and share * span, text
