"""How an attempt at a model call can fail. `base.ProviderKind` says which of these a provider raises, and when."""

import asyncio

from metaharness.core.errors import HarnessError, InfrastructureError, MetaharnessError, UnavailableError
from metaharness.models.base import HttpResponse, Usage

_UNSENT = "the request was not sent"


class RefusedRequestError(HarnessError):
    """The request itself is at fault, as when the prompt is too long.

    `http_response` is the provider's own response, if there was one. A refusal is `doubtful` if it names no fault of
    the request, so the provider may be refusing every request. A refusal is free, unless it counts its `usage`.
    """

    usage: Usage | None = None
    http_response: HttpResponse | None = None
    doubtful = False


class ContextLengthError(RefusedRequestError):
    """The request does not fit in the model's context."""


class NoSuchApiError(RefusedRequestError):
    """The server does not have the API in which the request is written."""


class LimitTooLowError(RefusedRequestError):
    """The provider wants a higher `max_tokens`, as when thinking has used it all."""


class LimitTooHighError(RefusedRequestError):
    """The model cannot write as much as `max_tokens` asks for."""


class UnsupportedParameterError(RefusedRequestError):
    """The model does not take one of the request's parameters. Its name is among the `words` of the refusal."""

    def __init__(self, problem: str, words: set[str]) -> None:
        super().__init__(problem)
        self.words = words


class TooSlowError(HarnessError):
    """The provider works, but this request takes longer than the caller's time limit."""

    def __init__(self) -> None:
        super().__init__("the model needs longer for this request than the time limit allows")


class RejectedError(InfrastructureError):
    """The provider does not accept the key, the account or the model's name."""


class NotCachedError(UnavailableError):
    """A caller that may use only cached replies made a request that has none. Nothing was sent."""

    def __init__(self) -> None:
        super().__init__("this request has no cached reply, so it was not sent")


class FailedAttemptError(UnavailableError):
    """An attempt gave no usable reply, and may have to be paid for.

    If the provider counted its `usage`, that is paid. Otherwise `billed` means that the provider may have done the
    work, so the attempt is paid for at its worst case. If `output_bound` is known, that has no more output.
    """

    output_bound: int | None = None

    def __init__(self, problem: str, *, billed: bool = False, usage: Usage | None = None) -> None:
        super().__init__(problem)
        self.billed = billed
        self.usage = usage


class SendAgainError(FailedAttemptError):
    """The request must be sent again at once, in another form. Nothing is wrong with the provider."""

    def __init__(self, usage: Usage | None = None, *, billed: bool = False) -> None:
        super().__init__("the request must be sent in another form", billed=billed, usage=usage)


class TransientError(FailedAttemptError):
    """A fault that is worth another attempt.

    `retry_after` is the wait that the provider asked for, in seconds. `overloaded` means that it wants fewer calls.
    """

    def __init__(
        self, problem: str, *, billed: bool = False, retry_after: float | None = None, overloaded: bool = False
    ) -> None:
        super().__init__(problem, billed=billed)
        self.retry_after = retry_after
        self.overloaded = overloaded


class NoReplyError(TransientError):
    """No reply came within the caller's time limit. It may be a stall, or a long reply that is not streamed."""


class BrokenStreamError(TransientError):
    """A part of the reply has reached the caller, so only the caller can try again."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, billed=True)


def without_provider_text(error: MetaharnessError) -> str:
    """Return our summary of a provider's error. The provider's own text, which follows it, may quote the request."""
    return error.problem.partition(": ")[0]


def mark_as_unsent(cancellation: asyncio.CancelledError) -> None:
    """Record that a call was cancelled before its request left. asyncio's timeouts would not accept a subclass."""
    cancellation.args += (_UNSENT,)


def was_unsent(cancellation: asyncio.CancelledError) -> bool:
    """Say whether a cancelled call is known not to have reached the provider, so that it cannot have been billed."""
    return _UNSENT in cancellation.args
