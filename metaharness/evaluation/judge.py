"""DEPRECATED: use metaharness.evaluation.grader_model."""

from typing_extensions import deprecated

from metaharness.core.records import Json, Role
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.grader_model import MeteredGraderModel
from metaharness.models.gateway import Gateway
from metaharness.tasks.base import AttemptContext, Changes, Grade
from metaharness.tasks.splits import Item


@deprecated("pass a MeteredGraderModel to task.new_attempt", category=None)
async def judged(bench: Bench, judge: Gateway, role: Role, item: Item, answer: Json) -> Grade:
    model = MeteredGraderModel(judge, bench.archive.replies(role), role, item.id)
    attempt = bench.task.new_attempt(item.episode, AttemptContext(bench.sandbox, grader_model=model))
    return await attempt.grade(answer, Changes())
