"""Reads and writes server-sent events, in which every dialect streams its replies."""

import json
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from metaharness.models.dialects.base import Body

EVENT_STREAM = "text/event-stream"
DONE = "[DONE]"
_MAX_STREAM_BYTES = 64 * 1024**2


class ServerEvent(NamedTuple):
    """One event. `text` is the whole event as it was written, and `data` is its payload."""

    text: str
    data: str


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[ServerEvent]:
    """Yield each event as soon as it is complete. Raises ValueError if the stream is too long."""
    incomplete = b""
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        if size > _MAX_STREAM_BYTES:
            raise ValueError("the stream does not end")
        received = (incomplete + chunk).replace(b"\r\n", b"\n")
        *complete, incomplete = received.split(b"\n\n")
        for event in complete:
            yield _parse(event)
    if incomplete.strip():
        yield _parse(incomplete.rstrip())


def _parse(event: bytes) -> ServerEvent:
    text = event.decode(errors="replace")
    lines = text.split("\n")  # Not splitlines, which also splits at U+2028. JSON may hold that.
    data = [line.removeprefix("data:").strip() for line in lines if line.startswith("data:")]
    return ServerEvent(f"{text}\n\n", "\n".join(data))


def write_events(events: Iterable[Body], *, end_with_done: bool) -> str:
    """Return the text of a whole stream."""
    parts = []
    for event in events:
        if "type" in event:
            parts.append(f"event: {event['type']}\n")
        parts.append(f"data: {json.dumps(event)}\n\n")
    if end_with_done:
        parts.append(f"data: {DONE}\n\n")
    return "".join(parts)
