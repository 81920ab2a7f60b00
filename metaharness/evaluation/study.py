"""What makes a study: each thing that can change a score, apart from the harness and the episode.

Everything is listed by name. A setting that is not listed here leaves a study's id alone, and a new one must be left
out of the hash while it has its default, or every user's scores would be set aside.
"""

from typing import TYPE_CHECKING

from metaharness.core.config import Config
from metaharness.core.records import Json, digest
from metaharness.tasks.base import Task

if TYPE_CHECKING:
    from metaharness.evaluation.bench import Bench

GRADING_PARTS = ("grader", "judge")  # these change an answer's score, and not the answer
_LIMITS = ("timeout", "setup_timeout", "memory", "disk", "processes", "calls", "tokens")
_ALLOWANCES = ("network", "secrets", "state")


def grader_part(task: Task) -> str:
    return digest(task.grader, task.scale.identity)


def _limits(config: Config) -> dict[str, Json]:
    limits = {name: getattr(config.sandbox, name) for name in _LIMITS}
    limits["isolation"] = "fresh" if config.isolated else "fork"
    if config.sandbox.options:
        limits["options"] = config.sandbox.options
    return limits


def study_parts(bench: "Bench") -> dict[str, str]:
    """A hash for each part, by the name that users are told. A study's id is the hash of these."""
    gateway, harness = bench.gateway, bench.config.harness
    parts = {
        "grader": grader_part(bench.task),
        "train data": digest(bench.train, bench.labels),
        "model": digest(gateway and [gateway.model.identity, gateway.config.max_tokens]),
        "sandbox": digest(bench.sandbox.name, bench.sandbox.identity),
        "limits": digest(_limits(bench.config)),
    }
    # The other parts are there only where they apply, so that a study which does without one keeps its id.
    if harness.command:
        parts["harness's command"] = digest(harness.command, harness.placement)
    allowances = {name: getattr(harness.allow, name) for name in _ALLOWANCES}
    if any(allowances.values()):
        parts["harness's allowance"] = digest(allowances)
    if bench.splits.parts:
        parts["datasets"] = digest(bench.dataset_labels)
    if bench.corpus:
        parts["corpus"] = digest(bench.corpus)
    if gateway and gateway.config.allow:
        parts["provider's tools"] = digest(sorted(set(gateway.config.allow)))
    if bench.judge:
        stated = bench.judge.config.model_dump(include={"max_tokens"}, exclude_unset=True)
        parts["judge"] = digest(bench.judge.model.identity, stated)
    return parts
