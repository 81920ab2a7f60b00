"""The `judge` grader: a model compares the answer with the target."""

import logging
import re
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import SerializeAsAny, model_validator

from metaharness.core.config import ModelConfig
from metaharness.core.errors import HarnessError
from metaharness.core.records import Episode, Json, as_text, digest
from metaharness.core.resources import template
from metaharness.models.base import Message, Reply, Request
from metaharness.models.errors import RefusedRequestError
from metaharness.tasks.base import Grade, GraderModel, GradingError, TaskUnavailableError
from metaharness.tasks.graders.base import Grader, accepted_targets, answer_text

logger = logging.getLogger(__name__)

_DEFAULT_MAX_TOKENS = 2000
_TRIES = 2
_MAX_FEEDBACK_CHARACTERS = 2000


class JudgeGrader(Grader):
    """The model under [task.judge] says whether the answer is correct, by `rubric` if there is one.

    The answer is untrusted text inside the judge's prompt. So it is wrapped in tags that hold a nonce, and a verdict
    counts only if it repeats that nonce. The nonce is a hash of the answer, and a text cannot hold its own hash. The
    answer can therefore neither close its tag nor supply a verdict for the judge to quote.
    """

    name: ClassVar[str] = "judge"
    version: ClassVar[int] = 1  # This covers the wording of templates/judge.md too.
    caveat: ClassVar[str | None] = (
        "A model judged the answers, and a search can find ways to please it. Read some of the winner's."
    )

    judge: SerializeAsAny[ModelConfig] | None = None
    rubric: str = ""

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.judge is None:
            raise ValueError('grader = "judge" needs a [task.judge] section with `provider` and `name`')
        if self.judge.allow:
            raise ValueError("a judge may not use the provider's tools; remove `allow` from [task.judge]")
        return self

    @property
    def model(self) -> ModelConfig:
        assert self.judge is not None
        return self.judge

    @property
    def description(self) -> str:
        text = "Another model compares the answer with the target, and scores it 1 if it is correct, or else 0."
        if self.rubric:
            text += f" It goes by this rubric: {self.rubric}"
        return text

    async def grade(self, episode: Episode, answer: Json, model: GraderModel | None) -> Grade:
        details = {"target": episode.target}
        text = "" if answer is None else answer_text(answer)
        if not text.strip():
            return Grade(0.0, details=details)
        if model is None:
            raise HarnessError("the grader is a model, and none is called here")

        nonce = digest(text, model.episode_id)
        request = self._request(episode, text, nonce)
        for _ in range(_TRIES):
            try:
                reply = await model.complete(request, is_usable=lambda reply: _read_verdict(reply, nonce) is not None)
            except RefusedRequestError as refusal:
                raise HarnessError(f"the grader was refused by its model: {refusal}") from None
            if verdict := _read_verdict(reply, nonce):
                return Grade(float(verdict.is_correct), details=details | {"feedback": verdict.reasons})
            logger.info("The judge gave no verdict (stop reason: %s)", reply.stop_reason)

        if not reply.text.strip() and reply.stop_reason not in ("length", "refusal"):
            raise TaskUnavailableError("the grader's model sent an empty reply")
        problem = "the grader gave no verdict"
        if reply.stop_reason == "length":
            problem += "; raise `max_tokens` under [task.judge]"
        feedback = reply.text[-_MAX_FEEDBACK_CHARACTERS:]
        raise GradingError(problem, Grade(0.0, details=details | {"feedback": feedback}))

    def _request(self, episode: Episode, answer: str, nonce: str) -> Request:
        targets = accepted_targets(episode.target)
        parts = [f"<question>\n{as_text(episode.input)}\n</question>"]
        parts += [f"<reference>\n{as_text(target)}\n</reference>" for target in targets]
        if len(targets) > 1:
            parts.append("Each of these references is acceptable.")
        parts.append(f"<answer-{nonce}>\n{answer}\n</answer-{nonce}>")
        states_max_tokens = "max_tokens" in self.model.model_fields_set
        return Request(
            system=template("judge.md").render(rubric=self.rubric, nonce=nonce),
            messages=[Message(role="user", content="\n".join(parts))],
            max_tokens=self.model.max_tokens if states_max_tokens else _DEFAULT_MAX_TOKENS,
        )


@dataclass(frozen=True)
class _Verdict:
    is_correct: bool
    reasons: str


def _read_verdict(reply: Reply, nonce: str) -> _Verdict | None:
    """Return the verdict that ends a complete reply. The last line must hold the nonce exactly once."""
    earlier_lines, _, last_line = reply.text.strip().rpartition("\n")
    match = re.search(rf"{nonce}\W+(correct|incorrect)\W*$", last_line, re.IGNORECASE)
    if match is None or reply.stop_reason != "stop" or last_line.count(nonce) != 1:
        return None
    reasons = f"{earlier_lines}\n{last_line[: match.start()]}".strip(" \n*`")
    return _Verdict(is_correct=match[1].lower() == "correct", reasons=reasons[-_MAX_FEEDBACK_CHARACTERS:])
