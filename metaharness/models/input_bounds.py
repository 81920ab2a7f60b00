"""Bounds a request's input tokens more tightly than its size does, from the provider's counts of earlier requests."""

from collections import Counter, deque
from dataclasses import dataclass

from metaharness.models.base import Reply, Request

_REMEMBERED = 16
_MIN_TOKENS = 1000  # A smaller request reserves so little that a tighter bound is not worth the work.


@dataclass(frozen=True)
class _CountedRequest:
    lines: Counter[str]
    input_tokens: int


class InputBounds:
    """Remembers one model's latest requests.

    A bound from a request's size takes each byte for a token, which is about four times too many. The lines that a
    request shares with an earlier one cannot come to more tokens than the provider counted for all of that one.
    """

    def __init__(self) -> None:
        self._latest: deque[_CountedRequest] = deque(maxlen=_REMEMBERED)

    def note(self, request: Request, reply: Reply) -> None:
        """Remember how many tokens the provider counted for a request."""
        if reply.usage and reply.usage.input_tokens >= _MIN_TOKENS and not reply.prompt_cut:
            self._latest.append(_CountedRequest(_lines_of(request), reply.usage.input_tokens))

    def tighten(self, request: Request, bound_by_size: int) -> int:
        """Return a bound that is as safe as `bound_by_size`, which must take each byte of the request for a token."""
        if not self._latest or bound_by_size < _MIN_TOKENS:
            return bound_by_size
        lines = _lines_of(request)
        bound = bound_by_size
        for earlier in self._latest:
            shared_size = sum(len(line) * count for line, count in (lines & earlier.lines).items())
            bound = min(bound, bound_by_size - shared_size + earlier.input_tokens)
        return bound


def _lines_of(request: Request) -> Counter[str]:
    """Return the lines of a request's text, all of which a provider counts."""
    lines: Counter[str] = Counter()
    for message in request.all_messages:
        lines.update(message.content.split("\n"))
    return lines
