"""Bounds a request's input tokens more tightly than its size does, from the provider's counts of earlier requests.

A bound from a request's size takes each byte for a token, which is about four times too many. But the parts that a
request shares with an earlier one cannot come to more tokens than the provider counted for all of that one.

That holds only if the provider did count those parts. A harness could first send a text where the provider drops it,
and then where it is billed. So a part is shared only if it stands in the same kind of place, and what a provider is
known to drop is never shared.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from metaharness.core.records import Json
from metaharness.models.base import Message, ProxiedRequest, Reply, Request

_REMEMBERED = 16
_MIN_TOKENS = 250  # A smaller request reserves so little that a tighter bound is not worth the work.
_MAX_BYTES_PER_TOKEN = 6  # With more than this, the provider seems not to have counted all of a request.
_SHORTENING_OPTIONS = re.compile(r"truncat|transforms|clear_tool_uses|compact")  # These have a provider drop text.


class _Part(NamedTuple):
    """A piece of a request that the provider counts. It takes up at least `size` bytes of the request's JSON."""

    place: str
    text: str
    size: int


@dataclass(frozen=True)
class _CountedRequest:
    request: Request
    parts: Counter[_Part]
    input_tokens: int
    bound_by_size: int


class InputBounds:
    """Remembers one model's latest requests."""

    def __init__(self) -> None:
        self._latest: deque[_CountedRequest] = deque(maxlen=_REMEMBERED)

    def note(self, request: Request, reply: Reply, bound_by_size: int = 0) -> None:
        """Remember how many tokens the provider counted for a request. `bound_by_size` is as for `tighten`."""
        if reply.usage is None or reply.usage.input_tokens < _MIN_TOKENS or reply.prompt_cut:
            return
        if request.extra_body or _SHORTENING_OPTIONS.search(_options_of(request)):
            return
        parts = Counter(_parts_of(request))
        if _size_of(parts) <= _MAX_BYTES_PER_TOKEN * reply.usage.input_tokens:
            self._latest.append(_CountedRequest(request, parts, reply.usage.input_tokens, bound_by_size))

    def tighten(self, request: Request, bound_by_size: int) -> int:
        """Return a bound that is as safe as `bound_by_size`, and no higher."""
        if not self._latest or bound_by_size < _MIN_TOKENS:
            return bound_by_size
        if not isinstance(request, ProxiedRequest) and bound_by_size < request.json_size:
            return bound_by_size  # The model has counted the tokens itself.
        parts = Counter(_parts_of(request))
        options = _options_of(request)
        bound = bound_by_size
        for earlier in self._latest:
            if _options_of(earlier.request) == options:
                shared_size = _size_of(parts & earlier.parts) + _shared_unseen_size(earlier, request, bound_by_size)
                bound = min(bound, earlier.input_tokens + max(0, bound_by_size - shared_size))
        return bound


def _size_of(parts: Counter[_Part]) -> int:
    return sum(part.size * count for part, count in parts.items())


def _options_of(request: Request) -> str:
    """Return all that a program's request says beside its content. Any of it might change what is counted."""
    return json.dumps([request.dialect, request.options]) if isinstance(request, ProxiedRequest) else ""


def _shared_unseen_size(earlier: _CountedRequest, request: Request, bound_by_size: int) -> int:
    """If `request` continues `earlier`, return the size of what both send beside it, such as signed thinking."""
    before = earlier.request
    if not earlier.bound_by_size or isinstance(request, ProxiedRequest):
        return 0
    if (request.tools, request.all_messages[: len(before.all_messages)]) != (before.tools, before.all_messages):
        return 0
    return max(0, min(earlier.bound_by_size - before.json_size, bound_by_size - request.json_size))


def _parts_of(request: Request) -> Iterator[_Part]:
    is_from_program = isinstance(request, ProxiedRequest)
    # A program can mark its tools as deferred, and a provider does not count those.
    if not is_from_program and request.tool_choice != "none":
        for tool in request.tools:
            yield _text_part("tools", tool.description)
    for message in request.all_messages:
        yield from _parts_of_message(message, is_from_program=is_from_program)


def _parts_of_message(message: Message, *, is_from_program: bool) -> Iterator[_Part]:
    place = f"{message.role} with calls" if message.tool_calls else message.role
    if message.role == "assistant":
        for call in message.tool_calls:
            for text in _strings_in(call.arguments):
                yield _text_part("arguments", text)
        if "</think>" in message.content:  # Chat templates drop the thinking of earlier turns.
            return

    lines = message.content.split("\n")
    for line in lines:
        # A block of an unknown type is read from a program's request as JSON, which need not be how it was sent.
        if not (is_from_program and line.startswith("{") and '"type": ' in line):
            yield _text_part(place, line)
    # Lines in another order can make other tokens where they meet. The two bytes of each line break allow for that,
    # unless the whole message is the same.
    yield _Part(f"all of {place}", message.content, 2 * (len(lines) - 1))


def _text_part(place: str, text: str) -> _Part:
    # Escaped as little as JSON allows. Other control characters take more, which is left out.
    escapes = text.count('"') + text.count("\\") + text.count("\n")
    return _Part(place, text, len(text.encode(errors="replace")) + escapes)


def _strings_in(value: Json) -> Iterator[str]:
    """Yield the strings among a tool call's arguments. Arguments that are not an object have none."""
    pending = list(value.values()) if isinstance(value, dict) else []
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list):
            pending += item
