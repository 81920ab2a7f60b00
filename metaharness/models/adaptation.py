"""Fits a request to what a served model turns out to be: one that thinks first, or one that refuses a parameter.

Nothing here goes by the model's name. A call is sent as it was asked for, and sent again if the response shows that it
must change. What one call finds out spares the later ones that attempt.

This applies to `ctx.model`, the agent and the judge. A program's own HTTP requests are never adapted, because the
program will make them without us once it is shipped.
"""

import re
from collections import defaultdict, deque

from metaharness.core.config import ModelConfig
from metaharness.core.config.generation import GenerationSettings
from metaharness.core.records import Json, as_text, digest
from metaharness.models.base import Reply, Request
from metaharness.models.errors import (
    ContextLengthError,
    LimitTooHighError,
    LimitTooLowError,
    RefusedRequestError,
    SendAgainError,
    UnsupportedParameterError,
)

_FIRST_THINKING_LIMIT = 2048
_MAX_THINKING_LIMIT = 64_000  # Few models can write more in one reply.
_GROWTH = 4
_LOWEST_ACCEPTED_LIMIT = 16  # OpenAI's Responses API refuses a lower one.
_LOWEST_USEFUL_LIMIT = 256
_NEAR_THE_LIMIT = 0.9  # A server may end a reply a few tokens short of its limit.
_REMEMBERED_REPLIES = 50
_BYTES_PER_TOKEN = 4

# The parameters that can be left out, each with the words by which providers call it. A refusal may name several, as in
# "temperature is not supported with thinking", and then the first is left out.
_WORDS_BY_PARAMETER = {
    "temperature": {"temperature"},
    "stop": {"stop", "stop_sequences"},
    "tool_choice": {"tool_choice"},
    "response_schema": {"response_format", "json_schema", "format"},
    "reasoning_tokens": {"thinking", "budget_tokens"},
    "reasoning_effort": {"reasoning_effort", "reasoning", "effort", "thinking"},
}
_EXTRA = "extra_body."

_Thinking = tuple[str | None, int | None]  # A call's own `reasoning_effort` and `reasoning_tokens`.

# A server without a reasoning parser leaves the thinking in the text. A chat template may supply the opening tag.
_OPENED_THINKING = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_UNOPENED_THINKING = re.compile(r"((?:(?!<think>).)*?)\n</think>\n", re.DOTALL)


class ModelHabits:
    """What the calls so far have shown of one model. It only saves attempts, and must never change a call's answer."""

    def __init__(self) -> None:
        self.thinking_lengths: dict[_Thinking, deque[int]] = defaultdict(lambda: deque(maxlen=_REMEMBERED_REPLIES))
        """The output tokens of the latest replies in which the model thought."""

        self.refused: set[str] = set()
        """A hash for each parameter that the model has refused, with its value and the settings beside it."""


class Adaptation:
    """Follows one call through its attempts. `ceiling` is the most tokens that it may still ask for."""

    def __init__(self, asked: Request, config: ModelConfig, habits: ModelHabits) -> None:
        self._asked = asked
        self._config = config
        self._habits = habits
        self._thinking_lengths = habits.thinking_lengths[asked.reasoning_effort, asked.reasoning_tokens]
        self._has_thought: bool | None = None  # None until a reply to this call has told.
        self._left_out: set[str] = set()
        self._floor = asked.max_tokens
        has_own_limit = config.max_tokens != ModelConfig.model_fields["max_tokens"].default
        self.ceiling = config.max_tokens if has_own_limit else _MAX_THINKING_LIMIT

    def next_request(self) -> Request:
        """Return the request to send now, with the table's settings where it gives none of its own."""
        self._left_out |= {name for name in self._own_parameters() if self._use_of(name) in self._habits.refused}
        asked = self._asked
        own = {name: value for name, value in asked.generation_settings.items() if name not in self._left_out}
        own_extras = {key: value for key, value in asked.extra_body.items() if _EXTRA + key not in self._left_out}
        fields = {name: getattr(self._config, name) for name in GenerationSettings.model_fields} | own
        fields["extra_body"] = self._config.extra_body | own_extras
        if "temperature" in self._left_out:
            fields["temperature"] = None
        request = asked.model_copy(update=fields)

        thinks = self._will_think(request)
        # Servers look for a stop sequence in the thinking too, and would end the reply before its answer.
        stop = [] if thinks or "stop" in self._left_out else asked.stop
        return request.model_copy(update={"stop": stop, "max_tokens": self._limit(request, thinks=thinks)})

    def limit_to(self, max_tokens: int) -> None:
        """Never again ask for more than this, although never for less than the caller did."""
        self.ceiling = max(self._asked.max_tokens, min(self.ceiling, max_tokens))

    def can_reuse(self, cached: Reply) -> bool:
        """Say whether a cached reply still stands. It does not if thinking cut it off, and there is now more room."""
        if cached.stop_reason != "length" or cached.usage is None or self.next_request().reasoning_tokens:
            return True
        has_more_room = cached.usage.output_tokens < self.ceiling * _NEAR_THE_LIMIT
        return not (has_more_room and self._is_crowded_out(_with_thinking_apart(cached)))

    def after_refusal(self, sent: Request, refusal: RefusedRequestError) -> None:
        """Raise SendAgainError if another form of the request may be accepted."""
        if isinstance(refusal, UnsupportedParameterError):
            if parameter := self._parameter_named_by(refusal):
                self._left_out.add(parameter)
                raise SendAgainError(refusal.usage)
        elif isinstance(refusal, LimitTooLowError) and sent.max_tokens < self.ceiling:
            is_below_any = sent.max_tokens < _LOWEST_ACCEPTED_LIMIT
            self._floor = _LOWEST_ACCEPTED_LIMIT if is_below_any else _next_limit(sent)
            raise SendAgainError(refusal.usage)
        elif isinstance(refusal, ContextLengthError | LimitTooHighError) and sent.max_tokens > self._asked.max_tokens:
            # The room that we added may be what does not fit.
            half = sent.max_tokens // 2
            self.limit_to(half if half >= _LOWEST_USEFUL_LIMIT else 0)
            raise SendAgainError(refusal.usage)

    def after_reply(self, sent: Request, reply: Reply) -> Reply:
        """Return the reply for the caller. Raise SendAgainError if thinking has crowded out the answer."""
        self._habits.refused.update(self._use_of(name) for name in self._left_out)
        reply = _with_thinking_apart(reply)
        has_thought = _shows_thinking(reply)
        if has_thought:
            self._has_thought = True
            self._thinking_lengths.append(reply.usage.output_tokens if reply.usage else 0)
        elif self._has_misused_room(sent, reply):
            self._has_thought = False
            raise SendAgainError(reply.usage, billed=True)
        if has_thought and sent.stop and not reply.text and not reply.tool_calls and self._will_think(sent):
            raise SendAgainError(reply.usage, billed=True)
        if self._needs_more_room(sent, reply):
            self._floor = _next_limit(sent)
            raise SendAgainError(reply.usage, billed=True)

        if has_thought:
            reply = reply.model_copy(update={"text": reply.text.lstrip("\n")})
        left_out = set(self._left_out)
        if self._asked.stop and not sent.stop:
            left_out.add("stop")
            reply = _ended_at_stop(reply, self._asked.stop)
        return reply.model_copy(update={"left_out": sorted(left_out)})

    def _will_think(self, request: Request) -> bool:
        if request.reasoning_effort == "none":
            return False
        if request.reasoning_effort or request.reasoning_tokens:
            return True
        return bool(self._thinking_lengths) if self._has_thought is None else self._has_thought

    def _has_misused_room(self, sent: Request, reply: Reply) -> bool:
        """Say whether a reply without thinking is longer than was asked for, only because other calls have thought."""
        if sent.max_tokens <= self._floor or sent.reasoning_effort or sent.reasoning_tokens:
            return False
        output_tokens = reply.usage.output_tokens if reply.usage else _answer_tokens(reply)
        return self._has_thought is None and output_tokens > self._floor

    def _limit(self, request: Request, *, thinks: bool) -> int:
        """Return the limit on thinking and answer together. The budget is reserved from it, so it is kept near need."""
        limit = self._floor
        if thinks and request.reasoning_tokens:
            limit = max(limit, self._asked.max_tokens + request.reasoning_tokens)
        elif thinks:
            limit = max(limit, _FIRST_THINKING_LIMIT, 2 * max(self._thinking_lengths, default=0))
        return max(self._asked.max_tokens, min(limit, self.ceiling))

    def _needs_more_room(self, sent: Request, reply: Reply) -> bool:
        if reply.stop_reason != "length" or sent.max_tokens >= self.ceiling or sent.reasoning_tokens:
            return False
        if reply.usage and 0 < reply.usage.output_tokens < sent.max_tokens / 2:
            return False  # The server's own limit or its context ended the reply.
        return self._is_crowded_out(reply)

    def _is_crowded_out(self, reply: Reply) -> bool:
        if _shows_thinking(reply):
            return _answer_tokens(reply) < self._asked.max_tokens
        return not reply.text and not reply.tool_calls  # Some servers give no sign of thinking that was cut off.

    def _own_parameters(self) -> dict[str, set[str]]:
        """Return the optional parameters that the caller gave. The table's are the user's to mend, and always stay."""
        parameters = {_EXTRA + key: {key} for key in self._asked.extra_body}
        for name, words in _WORDS_BY_PARAMETER.items():
            if getattr(self._asked, name) not in (None, []):
                parameters[name] = words
        return parameters

    def _use_of(self, parameter: str) -> str:
        """Identify a parameter as this call uses it. A model may refuse one value and take another."""
        asked = self._asked
        value: Json = None  # A model takes `temperature` and `stop`, or it does not.
        if parameter.startswith(_EXTRA):
            value = asked.extra_body[parameter.removeprefix(_EXTRA)]
        elif parameter == "response_schema":
            value = asked.response_schema
        return digest(parameter, value, asked.reasoning_effort, asked.reasoning_tokens, asked.tool_choice)

    def _parameter_named_by(self, refusal: UnsupportedParameterError) -> str | None:
        for name, words in self._own_parameters().items():
            if name == "response_schema" and "model" not in refusal.words:
                continue  # The fault is in this schema, and the harness should hear of it.
            if name not in self._left_out and words & refusal.words:
                return name
        return None


def _next_limit(sent: Request) -> int:
    return max(_FIRST_THINKING_LIMIT, sent.max_tokens * _GROWTH)


def _shows_thinking(reply: Reply) -> bool:
    return bool(reply.reasoning or (reply.usage and reply.usage.reasoning_tokens))


def _answer_tokens(reply: Reply) -> int:
    """Return how many tokens the answer has, by the provider's counts if they tell, and otherwise by its size."""
    if reply.usage and reply.usage.reasoning_tokens:
        return reply.usage.output_tokens - reply.usage.reasoning_tokens
    answer = reply.text + "".join(as_text(call.arguments) for call in reply.tool_calls)
    return len(answer.encode(errors="replace")) // _BYTES_PER_TOKEN


def _with_thinking_apart(reply: Reply) -> Reply:
    """Move a leading <think> block from a reply's text to its reasoning."""
    if "think>" not in reply.text:
        return reply
    match = _OPENED_THINKING.match(reply.text) or _UNOPENED_THINKING.match(reply.text)
    if match is None:
        return reply
    reasoning = [*reply.reasoning, match[1].strip()]
    return reply.model_copy(update={"text": reply.text[match.end() :].lstrip(), "reasoning": reasoning})


def _ended_at_stop(reply: Reply, stop: list[str]) -> Reply:
    """End a reply at its first stop sequence, as the server would have."""
    positions = [reply.text.index(sequence) for sequence in stop if sequence and sequence in reply.text]
    if not positions:
        return reply
    return reply.model_copy(update={"text": reply.text[: min(positions)], "tool_calls": [], "stop_reason": "stop"})
