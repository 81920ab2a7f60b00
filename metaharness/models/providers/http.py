"""What the providers that are reached over HTTP share: the key, forwarding, streams, and the meaning of each status."""

import json
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import ClassVar

from metaharness.core.errors import MetaharnessError, UserError
from metaharness.core.keys import model_keys, redact
from metaharness.models.base import (
    BrokenStreamError,
    ContextLengthError,
    ConversationState,
    ForwardedReply,
    HttpResponse,
    RefusedRequestError,
    RejectedError,
    Reply,
    Request,
    ServerProvider,
    StreamSink,
    TransientError,
    input_bound_for_size,
)
from metaharness.models.dialects import RESPONSES
from metaharness.models.dialects.base import MALFORMED, Body, Dialect, StreamStage
from metaharness.models.dialects.sse import DONE, EVENT_STREAM, read_events
from metaharness.models.providers.transport import CONNECTIONS, Transport

_PLACEHOLDER_KEY = "no-key"  # For a server that needs none. The SDKs insist on one.
_MAX_ERROR_CHARACTERS = 600

_RETRYABLE_STATUSES = (408, 409, 425, 429)  # So is every status from 500 up.
_OVERLOADED_STATUSES = (429, 503, 529)
_GATEWAY_TIMEOUT_STATUSES = (504, 524)  # A proxy gave up, and the model behind it may have gone on.
_NO_SUCH_ROUTE_STATUSES = (404, 405, 501)

# Servers do not agree on the status for these faults, so we recognise them by their words, in lower case.
_OUT_OF_FUNDS = ("insufficient_quota", "billing_error", "credit balance", "usage limits", "insufficient balance")
_WRONG_KEY = ("invalid_api_key", "api key not valid", "incorrect api key")
_WRONG_MODEL = ("model_not_found", "invalid model", "not a valid model")
_TOO_LONG = (
    "context_length",
    "context length",
    "context size",
    "context window",
    "prompt is too long",
    "too large for",
)
# An error inside a stream has no status. With one of these words it counts as 400, and otherwise as 500.
_BAD_REQUEST = ("invalid_request", "invalid_prompt", "context_length", "context_size", "insufficient_quota")


class HttpProvider(ServerProvider):
    """The base class of providers with an official server, which `base_url` can replace. It opens an `HttpModel`."""

    has_tool_calls: ClassVar[bool] = True
    official_url: ClassVar[str]

    @property
    def url(self) -> str:
        """The server's address. We always pass it to an SDK, which would otherwise take one from the environment."""
        return (self.base_url or self.official_url).rstrip("/")

    @property
    def identity(self) -> str:
        """The identity of the model that this table opens."""
        server = self.url.rpartition("@")[2]  # Without any login.
        return f"{self.provider} {self.name} at {server}"

    @property
    def label(self) -> str:
        """The model's name in error messages. It holds no key."""
        return str(redact(self.identity, model_keys([self])))

    @property
    def is_official(self) -> bool:
        """Whether requests go to the provider's own server."""
        return self.url == self.official_url

    @property
    def key_variable(self) -> str | None:
        """The provider's usual key is never sent to another server, unless `api_key_env` names it."""
        if self.api_key_env:
            return self.api_key_env
        return self.default_key_variable if self.is_official else None

    def read_key(self) -> str:
        """Return the key to send. Raises UserError if its variable does not hold one."""
        variable = self.key_variable
        if variable is None:
            return _PLACEHOLDER_KEY
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            problem = f"the model {self.name} needs a key, and {variable} does not hold one"
            raise UserError(problem, f"Export {variable}, or name another variable with `api_key_env`.")
        return key


class HttpModel(ABC):
    """A model behind an HTTP server, which `transport` reaches. A subclass supplies `complete`."""

    slots = CONNECTIONS

    def __init__(self, config: HttpProvider, transport: Transport) -> None:
        self.identity = config.identity
        self._config = config
        self._keys = model_keys([config])
        self._label = config.label
        self._transport = transport

    @abstractmethod
    async def complete(self, request: Request, conversation: ConversationState) -> Reply: ...

    def input_bound(self, request: Request, conversation: ConversationState) -> int:
        size = request.json_size
        for message in request.messages:
            if reasoning := conversation.reasoning_for(message):
                size += len(json.dumps(reasoning))
        return input_bound_for_size(size, has_tools=bool(request.tools))

    async def forward(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: StreamSink
    ) -> ForwardedReply:
        """Make one attempt at a request that is already in the provider's own form."""
        try:
            try:
                return await self._post(dialect, body, headers, sink)
            except MALFORMED:
                raise self._unreadable_reply_error() from None
        except TransientError as error:
            if sink.started:
                raise BrokenStreamError(error.problem) from None
            raise

    async def close(self) -> None:
        await self._transport.close()

    async def _post(self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: StreamSink) -> ForwardedReply:
        async with self._transport.post(dialect.path, json.dumps(body).encode(), headers) as response:
            succeeded = 200 <= response.status < 300
            if succeeded and EVENT_STREAM in response.headers.get("content-type", ""):
                return await self._read_stream(dialect, response.chunks, sink)
            data = b"".join([chunk async for chunk in response.chunks])
        text = data.decode("utf-8-sig", errors="replace")
        if succeeded:
            reply_body = json.loads(text)
            return ForwardedReply(reply_body, dialect.read_reply(reply_body), HttpResponse(body=text))
        # Many compatible servers lack the Responses API. That is no sign of a wrong model name.
        if dialect is RESPONSES and response.status in _NO_SUCH_ROUTE_STATUSES and not self._config.is_official:
            raise RefusedRequestError(f"{self._label} does not serve {dialect.title}.", "Use Chat Completions.")
        raise self._status_error(response.status, text, response.headers)

    async def _read_stream(self, dialect: Dialect, chunks: AsyncIterator[bytes], sink: StreamSink) -> ForwardedReply:
        """Pass a stream's content on to `sink` as it arrives, and read the reply from it.

        The opening events are held back, so that an early failure can be retried without the program noticing. So are
        the last events, so that the call is settled and traced before the program can act on it.
        """
        events: list[Body] = []
        held_back = ""
        has_ended = False
        async for text, data in read_events(chunks):
            event, stage = _read_event(dialect, data)
            events.append(event)
            if sink.wants(event):
                held_back += self._without_key(text)
            if stage == "error":
                raise self._stream_error(data, held_back, sink, is_first_event=len(events) == 1)
            if stage == "end":
                has_ended = True
            if stage == "content" and not has_ended:
                sink.last_content_at = time.monotonic()
                if sink.send:
                    sink.sent.append(held_back)
                    sink.send(held_back)
                    held_back = ""
        whole = dialect.join_stream(events)
        return ForwardedReply(whole, dialect.read_reply(whole), HttpResponse(body=held_back, type=EVENT_STREAM))

    def _stream_error(self, data: str, held_back: str, sink: StreamSink, *, is_first_event: bool) -> MetaharnessError:
        """Return the error for an error event in a stream."""
        status = 400 if any(word in data for word in _BAD_REQUEST) else 500
        error = self._status_error(status, data, {})
        if sink.started:
            return BrokenStreamError(error.problem)
        if isinstance(error, RefusedRequestError):
            error.http_response = HttpResponse(body=held_back, type=EVENT_STREAM)
        elif isinstance(error, TransientError):
            error.billed = not is_first_event
        return error

    def _status_error(self, status: int, body: str, headers: Mapping[str, str]) -> MetaharnessError:
        """Return the error for a failed response. Its type says who must act."""
        safe_body = self._without_key(body)
        one_line = " ".join(safe_body.split())
        problem = f"{self._config.name} answered {status}: {one_line[:_MAX_ERROR_CHARACTERS]}"

        def mentions(phrases: tuple[str, ...]) -> bool:
            return any(phrase in body.lower() for phrase in phrases)

        if status == 402 or (status in (400, 403, 429) and mentions(_OUT_OF_FUNDS)):
            return RejectedError(problem, "Add funds to the account, then run the same command again.")
        if status in (401, 403) or (status == 400 and mentions(_WRONG_KEY)):
            variable = self._config.key_variable
            what = f"the key in {variable}" if variable else "that `api_key_env` names a key"
            return RejectedError(problem, f"Check {what}, then run the same command again.")

        is_bad_request = status in (400, 413, 422) and not mentions(_WRONG_MODEL)
        is_too_long = status in (429, 500) and mentions(_TOO_LONG)
        if is_bad_request or is_too_long:
            refusal = ContextLengthError(problem) if mentions(_TOO_LONG) else RefusedRequestError(problem)
            refusal.http_response = HttpResponse(status=400 if is_too_long else status, body=safe_body)
            refusal.doubtful = not mentions((*_TOO_LONG, "max_tokens"))
            return refusal
        if status in _RETRYABLE_STATUSES or status >= 500:
            return TransientError(
                problem,
                retry_after=_retry_after(headers),
                overloaded=status in _OVERLOADED_STATUSES,
                billed=status in _GATEWAY_TIMEOUT_STATUSES,
            )
        return RejectedError(problem, "Check the model's `name` and `base_url`.")

    def _unreadable_reply_error(self) -> TransientError:
        return TransientError(f"{self._label} sent a reply that cannot be read", billed=True)

    def _without_key(self, text: str) -> str:
        return str(redact(text, self._keys))


def _read_event(dialect: Dialect, data: str) -> tuple[Body, StreamStage]:
    if data == DONE:
        return {}, "end"
    event = json.loads(data) if data else {}
    if not event:
        return event, "opening"
    return event, dialect.stage_of(event)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response asks us to wait, or None if it names no usable time."""
    seconds = _stated_retry_after(headers)
    if seconds is None or not math.isfinite(seconds):
        return None
    return max(0, seconds)


def _stated_retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    return None
