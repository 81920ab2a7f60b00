"""A model as the grader. Its calls are paid from the budget as `judge`, and are no part of a harness's cost."""

import re

from metaharness.core.errors import HarnessError
from metaharness.core.records import Json, Role, as_text, digest
from metaharness.core.resources import template
from metaharness.evaluation.bench import Bench
from metaharness.models.base import Message, RefusedRequestError, Request
from metaharness.models.caller import Caller
from metaharness.models.gateway import Gateway
from metaharness.tasks.base import Grade, GradingError, TaskUnavailableError
from metaharness.tasks.graders.base import accepted, text_of
from metaharness.tasks.splits import Item

_REPLY_TOKENS = 2000
_TRIES = 2
_SHOWN = 2000  # characters of its reasons


def _request(judge: Gateway, rubric: str, item: Item, answer: str, mark: str) -> Request:
    references = "".join(f"<reference>\n{as_text(target)}\n</reference>\n" for target in accepted(item.episode.target))
    references += "Each of these references is acceptable.\n" * (len(accepted(item.episode.target)) > 1)
    question = f"<question>\n{as_text(item.episode.input)}\n</question>\n"
    return Request(
        system=template("judge.md").render(rubric=rubric, mark=mark),
        messages=[Message(role="user", content=f"{question}{references}<answer-{mark}>\n{answer}\n</answer-{mark}>")],
        max_tokens=judge.config.max_tokens if "max_tokens" in judge.config.model_fields_set else _REPLY_TOKENS,
    )


async def judged(bench: Bench, judge: Gateway, role: Role, item: Item, answer: Json) -> Grade:
    """An answer is judged once, whichever candidate gives it."""
    details = {"target": item.episode.target}
    if answer is None or not (text := text_of(answer)).strip():
        return Grade(0.0, details=details)
    # A text cannot hold its own hash, so it can neither close its tag nor supply a verdict for the judge to quote.
    mark = digest(text, item.id)
    request = _request(judge, bench.config.task.rubric, item, text, mark)
    replies = bench.archive.replies(role)
    for _try in range(_TRIES):
        caller = Caller(role, replies, scope="judge", episode=item.id, judging=True)  # a new one has the same key
        try:
            exchange = await judge.call(request, caller)
        except RefusedRequestError as refusal:
            raise HarnessError(f"the grader was refused by its model: {refusal}") from None
        reply = exchange.reply
        said, _, last = reply.text.strip().rpartition("\n")
        verdict = re.search(rf"{mark}\W+(correct|incorrect)\W*$", last, re.IGNORECASE)
        if verdict and reply.stop_reason == "stop" and last.count(mark) == 1:
            reasons = f"{said}\n{last[: verdict.start()]}".strip(" \n*`")[-_SHOWN:]
            return Grade(float(verdict[1].lower() == "correct"), details=details | {"feedback": reasons})
        replies.put(exchange.key, "")  # so that it is asked again
    if not reply.text.strip() and reply.stop_reason not in ("length", "refusal"):
        raise TaskUnavailableError("the grader's model sent an empty reply")
    cut = "; raise `max_tokens` under [task.judge]" * (reply.stop_reason == "length")
    raise GradingError(
        f"the grader gave no verdict{cut}", Grade(0.0, details=details | {"feedback": reply.text[-_SHOWN:]})
    )
