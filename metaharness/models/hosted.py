"""What the providers that are reached over HTTP have in common."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import aiohttp

from metaharness.core.config import ModelConfig
from metaharness.core.errors import MetaharnessError, UserError
from metaharness.core.keys import PROVIDERS_URL, concealed, key_variable, model_keys
from metaharness.models.base import (
    Answer,
    BrokenStreamError,
    RefusedRequestError,
    RejectedError,
    Reply,
    Request,
    Thread,
    TransientError,
)
from metaharness.models.dialects import RESPONSES
from metaharness.models.dialects.base import MALFORMED, Body, Dialect
from metaharness.models.endpoint import Endpoint
from metaharness.models.streams import EVENT_STREAM, Sink, pass_on

_NO_KEY = "no-key"
_UNSENT = ("ConnectError", "ConnectTimeout", "PoolTimeout")  # as the SDKs have it
_CUT_OFF = (504, 524)  # a proxy gave up, and the model behind it may have gone on
_TEMPLATE_TOKENS = 64  # a chat template's own text, such as a default system prompt
_TOOL_TOKENS = 1024  # the instructions that a provider adds when it is given tools
# Servers do not agree on the status for these, so they are told by their words, in lower case.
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


def input_bound(size: int, *, has_tools: bool) -> int:
    """A token is at least one byte, and a message's JSON is longer than its chat markup."""
    return size + _TEMPLATE_TOKENS + _TOOL_TOKENS * has_tools


class HostedModel:
    """`endpoint` is where the dialects' paths begin, with the headers that the provider's SDK would send."""

    endpoint: Endpoint
    slots = 1000  # the size of the connection pool

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        # Always explicit: left to themselves, the SDKs take a server and a key from the environment.
        self.url = (config.base_url or PROVIDERS_URL[config.provider]).rstrip("/")
        self.official = self.url == PROVIDERS_URL[config.provider]
        self._keys = model_keys([config])
        self.identity = f"{config.provider} {config.name} at {self.url.rpartition('@')[2]}"
        self._variable = key_variable(config)
        self.key = os.environ.get(self._variable, "").strip() if self._variable else _NO_KEY
        if not self.key or not (self.key.isascii() and self.key.isprintable()):
            problem = f"the model {config.name} needs a key, and {self._variable} does not hold one"
            raise UserError(problem, f"Export {self._variable}, or name another variable with `api_key_env`.")

    def input_bound(self, request: Request, thread: Thread) -> int:
        size = len(request.model_dump_json(exclude_defaults=True).encode())
        for message in request.messages:
            if message.tool_calls and message.tool_calls[0].id in thread.reasoning:
                size += len(json.dumps(thread.reasoning[message.tool_calls[0].id]))
        return input_bound(size, has_tools=bool(request.tools))

    async def forward(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: Sink
    ) -> tuple[Body, Reply, Answer]:
        """One attempt at a request in the provider's own form. Raises as `complete` does."""
        try:
            async with self.endpoint.post(dialect.path, json.dumps(body).encode(), headers) as response:
                succeeded = 200 <= response.status < 300
                if succeeded and EVENT_STREAM in response.headers.get("content-type", ""):
                    whole, rest = await pass_on(self, dialect, response.content.iter_any(), sink)
                    return whole, dialect.reply(whole), Answer(body=rest, type=EVENT_STREAM)
                text = (await response.read()).decode("utf-8-sig", errors="replace")
            if succeeded:
                whole = json.loads(text)
                return whole, dialect.reply(whole), Answer(body=text)
        except (aiohttp.ClientError, *MALFORMED) as error:
            fault = self.connection_error(error) if isinstance(error, aiohttp.ClientError) else self.unreadable()
            raise BrokenStreamError(fault.problem) if sink.started else fault from None
        if dialect is RESPONSES and response.status in (404, 405, 501) and not self.official:
            raise RefusedRequestError(
                f"{self.without_key(self.identity)} does not serve {dialect.title}.", "Use Chat Completions."
            )
        raise self.status_error(response.status, text, response.headers)

    async def close(self) -> None:
        await self.endpoint.close()

    def without_key(self, text: str) -> str:
        return str(concealed(text, self._keys))

    def status_error(self, status: int, body: str, headers: Mapping[str, str]) -> MetaharnessError:
        said = self.without_key(body)
        problem = f"{self.config.name} answered {status}: {' '.join(said.split())[:600]}"

        def says(signs: tuple[str, ...]) -> bool:
            return any(sign in body.lower() for sign in signs)

        if status == 402 or (status in (400, 403, 429) and says(_OUT_OF_FUNDS)):
            return RejectedError(problem, "Add funds to the account, then run the same command again.")
        if status in (401, 403) or (status == 400 and says(_WRONG_KEY)):
            key = f"the key in {self._variable}" if self._variable else "that `api_key_env` names a key"
            return RejectedError(problem, f"Check {key}, then run the same command again.")
        if (status in (400, 413, 422) and not says(_WRONG_MODEL)) or (status in (429, 500) and says(_TOO_LONG)):
            refusal = RefusedRequestError(problem)
            refusal.answer = Answer(status=400 if status in (429, 500) else status, body=said)
            refusal.doubtful = not says((*_TOO_LONG, "max_tokens"))
            return refusal
        if status in (408, 409, 425, 429) or status >= 500:
            wait = _retry_after(headers)
            wait = max(0, wait) if wait is not None and math.isfinite(wait) else None
            return TransientError(
                problem, retry_after=wait, overloaded=status in (429, 503, 529), billed=status in _CUT_OFF
            )
        return RejectedError(problem, "Check the model's `name` and `base_url`.")

    def connection_error(self, error: Exception) -> TransientError:
        cause = type(error if isinstance(error, aiohttp.ClientError) else error.__cause__ or error).__name__
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) or cause in _UNSENT:
            return TransientError(f"{self.without_key(self.identity)} cannot be reached ({cause})")
        return TransientError(f"{self.without_key(self.identity)} did not answer ({cause})", billed=True)

    def unreadable(self) -> TransientError:
        return TransientError(f"{self.without_key(self.identity)} sent a reply that cannot be read", billed=True)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    return None
