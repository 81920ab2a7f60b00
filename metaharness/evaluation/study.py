"""What defines a study: everything that can change a score, apart from the harness and the episode.

Scores are only ever compared within one study, and a study's id is the hash of its parts. The parts are listed here by
name, so a setting that is not listed leaves the id alone. A new setting must stay out of the hash while it has its
default value. Otherwise an upgrade would start a new study for every user, and set their scores aside.
"""

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import Json, Study, digest
from metaharness.evaluation.caveats import study_caveats
from metaharness.evaluation.data import TaskData
from metaharness.evaluation.runtime import Runtime
from metaharness.tasks.base import Task

GRADING_PARTS = ("grader", "judge")  # these parts change an answer's score, but not the answer
_SANDBOX_LIMITS = ("timeout", "setup_timeout", "memory", "disk", "processes", "calls", "tokens")
_ALLOWANCES = ("network", "secrets", "state")


def define_study(data: TaskData, runtime: Runtime, archive: Archive) -> Study:
    """Return the study that this data and runtime belong to, with what the archive already knows about it."""
    parts = study_parts(data, runtime)
    study = Study(
        id=digest(parts),
        parts=parts,
        model=runtime.gateway.config.name if runtime.gateway else None,
        sandbox=runtime.sandbox.name,
        enforces=list(runtime.sandbox.enforces),
        scale=data.task.scale,
        trials=data.trials,
        search_episodes=[item.id for item in data.splits.items["search"]],
        selection_episodes=[item.id for item in data.splits.items["selection"]],
        heldout_runs=data.heldout_digest,
        caveats=study_caveats(runtime.config, data, archive),
    )
    recorded = archive.studies.get(study.id)
    if recorded is None:
        return study

    has_new_episodes = bool(data.splits.placements)
    inherited = {
        "seed": recorded.seed,
        "seeds": recorded.seeds,
        "near_duplicates": None if has_new_episodes else recorded.near_duplicates,
        "caveats": list(dict.fromkeys([*recorded.caveats, *study.caveats])),
    }
    return study.model_copy(update=inherited)


def study_parts(data: TaskData, runtime: Runtime) -> dict[str, str]:
    """Return a hash for each part of the study. The keys are hashed too, and are shown to users."""
    gateway = runtime.gateway
    harness = runtime.config.harness
    model = [gateway.model.identity, gateway.config.max_tokens] if gateway else None
    parts = {
        "grader": grader_part(data.task),
        "train data": digest(data.train_examples, data.labels),
        "model": digest(model),
        "sandbox": digest(runtime.sandbox.name, runtime.sandbox.identity),
        "limits": digest(_limits(runtime.config)),
    }

    # The other parts are only present where they apply, so that a study which does without one keeps its id.
    if harness.command:
        parts["harness's command"] = digest(harness.command, harness.placement)
    allowances = {name: getattr(harness.allow, name) for name in _ALLOWANCES}
    if any(allowances.values()):
        parts["harness's allowance"] = digest(allowances)
    if data.has_several_datasets:
        parts["datasets"] = digest(data.dataset_labels)
    if data.corpus:
        parts["corpus"] = digest(data.corpus)
    if gateway and gateway.config.allow:
        parts["provider's tools"] = digest(sorted(set(gateway.config.allow)))
    if runtime.judge:
        stated = runtime.judge.config.model_dump(include={"max_tokens"}, exclude_unset=True)
        parts["judge"] = digest(runtime.judge.model.identity, stated)
    return parts


def grader_part(task: Task) -> str:
    """Return the hash that stands for the task's grader in a study."""
    return digest(task.grader_identity, task.scale.identity)


def _limits(config: Config) -> dict[str, Json]:
    limits = {name: getattr(config.sandbox, name) for name in _SANDBOX_LIMITS}
    limits["isolation"] = "fresh" if config.isolated else "fork"
    return limits | config.sandbox.study_settings
