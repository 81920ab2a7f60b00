"""Passes a provider's answer on to a program, and reads it on the way."""

import json
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from metaharness.models.base import Answer, BrokenStreamError, RefusedRequestError, TransientError
from metaharness.models.dialects.base import Body, Dialect

if TYPE_CHECKING:
    from metaharness.models.hosted import HostedModel

EVENT_STREAM = "text/event-stream"
_LARGEST_REPLY = 64 * 1024**2
_REQUESTS_FAULT = ("invalid_request", "invalid_prompt", "context_length", "context_size", "insufficient_quota")


@dataclass
class Sink:
    """Where a stream's parts go, unless `send` is None. `heard` is when the provider last sent some content.

    `usage_wanted` is false if the gateway alone asked for the usage event.
    """

    send: Callable[[str], None] | None
    usage_wanted: bool = True
    sent: list[str] = field(default_factory=list)
    heard: float = -math.inf

    @property
    def started(self) -> bool:
        return bool(self.sent)

    def wants(self, event: Body) -> bool:
        return self.usage_wanted or bool(event.get("choices")) or not event.get("usage")


def as_stream(events: Iterable[Body], *, done: bool) -> str:
    texts = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}" for event in events
    )
    return "".join(f"{text}\n\n" for text in (*texts, *["data: [DONE]"] * done))


async def _events(chunks: AsyncIterator[bytes]) -> AsyncIterator[tuple[str, str]]:
    """Each server-sent event as it was written, and its data. Only line feeds end a line: JSON may hold U+2028."""
    pending, size = b"", 0
    async for chunk in chunks:
        if (size := size + len(chunk)) > _LARGEST_REPLY:
            raise ValueError("the stream does not end")
        *whole, pending = (pending + chunk).replace(b"\r\n", b"\n").split(b"\n\n")
        for event in whole:
            yield _parsed(event)
    if pending.strip():
        yield _parsed(pending.rstrip())


def _parsed(event: bytes) -> tuple[str, str]:
    text = event.decode(errors="replace")
    return f"{text}\n\n", "\n".join(line[5:].strip() for line in text.split("\n") if line.startswith("data:"))


async def pass_on(model: "HostedModel", dialect: Dialect, chunks: AsyncIterator[bytes], sink: Sink) -> tuple[Body, str]:
    """Returns the whole reply, and the end of the stream, which is not sent yet.

    The opening is held back so that an early failure can be retried unseen, and the end so that the call is
    settled and traced before the program can act on it.
    """
    events: list[Body] = []
    held, ended = "", False
    async for text, data in _events(chunks):
        event = json.loads(data) if data and data != "[DONE]" else {}
        stage = "end" if data == "[DONE]" else dialect.stage(event) if event else "opening"
        events.append(event)
        held += model.without_key(text) if sink.wants(event) else ""
        if stage == "error":
            error = model.status_error(400 if any(sign in data for sign in _REQUESTS_FAULT) else 500, data, {})
            if isinstance(error, RefusedRequestError) and not sink.started:
                error.answer = Answer(body=held, type=EVENT_STREAM)
            elif sink.started:
                raise BrokenStreamError(error.problem)
            elif isinstance(error, TransientError):
                error.billed = len(events) > 1
            raise error
        ended = ended or stage == "end"
        if stage == "content" and not ended:
            sink.heard = time.monotonic()
            if sink.send:
                sink.sent.append(held)
                sink.send(held)
                held = ""
    return dialect.assemble(events), held
