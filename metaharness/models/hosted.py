"""What the providers that are reached over HTTP have in common."""

import asyncio
import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TYPE_CHECKING

from metaharness.config import ModelConfig
from metaharness.errors import InfrastructureError, MetaharnessError, UserError
from metaharness.models.base import (
    Answer,
    BrokenStreamError,
    RefusedRequestError,
    Reply,
    Request,
    Thread,
    TransientError,
)
from metaharness.models.dialects import RESPONSES
from metaharness.models.dialects.base import MALFORMED, Body, Dialect
from metaharness.models.streams import EVENT_STREAM, Sink, pass_on
from metaharness.resources import without_variables

if TYPE_CHECKING:
    import httpx2

_NO_KEY = "no-key"
_TEMPLATE_TOKENS = 64  # a chat template's own text, such as a default system prompt
_TOOL_TOKENS = 1024  # the instructions that a provider adds when it is given tools
_OUT_OF_FUNDS = ("insufficient_quota", "billing_error", "credit balance", "usage limits")


def input_bound(size: int, *, has_tools: bool) -> int:
    """A token is at least one byte, and a message's JSON is longer than its chat markup."""
    return size + _TEMPLATE_TOKENS + _TOOL_TOKENS * has_tools


class HostedModel:
    """`api` is where the dialects' paths begin, and `headers` are those that the provider's SDK sends."""

    api: str
    headers: Mapping[str, object]
    slots = 1000  # the size of the SDKs' connection pools

    def __init__(self, config: ModelConfig, default_url: str, default_key_env: str) -> None:
        self.config = config
        # Always explicit: left to themselves, the SDKs take a server and a key from the environment.
        self.url = (config.base_url or default_url).rstrip("/")
        self.official = self.url == default_url
        self.identity = f"{config.provider} {config.name} at {self.url.rpartition('@')[2]}"
        # The provider's own key is never sent to another server unless the project file says so.
        self._variable = config.api_key_env or (default_key_env if self.official else None)
        self.key = os.environ.get(self._variable, "").strip() if self._variable else _NO_KEY
        if not self.key or not (self.key.isascii() and self.key.isprintable()):
            problem = f"the model {config.name} needs a key, and {self._variable} does not hold one"
            raise UserError(problem, f"Export {self._variable}, or name another variable with `api_key_env`.")

    def without_provider_settings(self, prefix: str) -> AbstractContextManager[None]:
        """The SDKs take account ids and extra headers from the environment; no other server may get them."""
        return nullcontext() if self.official else without_variables(prefix)

    def input_bound(self, request: Request, thread: Thread) -> int:
        size = len(request.model_dump_json(exclude_defaults=True).encode())
        for message in request.messages:
            if message.tool_calls and message.tool_calls[0].id in thread.reasoning:
                size += len(json.dumps(thread.reasoning[message.tool_calls[0].id]))
        return input_bound(size, has_tools=bool(request.tools))

    @cached_property
    def _http(self) -> "httpx2.AsyncClient":
        import httpx2

        headers = {name: value for name, value in self.headers.items() if isinstance(value, str)}
        limits = httpx2.Limits(max_connections=self.slots)
        return httpx2.AsyncClient(headers=headers, limits=limits, timeout=httpx2.Timeout(None, connect=10))

    async def forward(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: Sink
    ) -> tuple[Body, Reply, Answer]:
        """One attempt at a program's own request. Raises as `complete` does."""
        import httpx2

        try:
            sending = self._http.stream("POST", self.api + dialect.path, content=json.dumps(body), headers=headers)
            async with asyncio.timeout(self.config.timeout), sending as response:
                if response.is_success and EVENT_STREAM in response.headers.get("content-type", ""):
                    whole, rest = await pass_on(self, dialect, response.aiter_bytes(), sink)
                    return whole, dialect.reply(whole), Answer(body=rest, type=EVENT_STREAM)
                await response.aread()
            if response.is_success:
                whole = json.loads(response.text)
                return whole, dialect.reply(whole), Answer(body=response.text)
        except (httpx2.HTTPError, TimeoutError, *MALFORMED) as error:
            fault = self.unreadable() if isinstance(error, MALFORMED) else self.connection_error(error)
            raise BrokenStreamError(fault.problem) if sink.started else fault from None
        if dialect is RESPONSES and response.status_code in (404, 405, 501) and not self.official:
            raise RefusedRequestError(f"{self.identity} does not serve {dialect.title}.", "Use Chat Completions.")
        raise self.status_error(response.status_code, response.text, response.headers)

    async def close(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()

    def without_key(self, text: str) -> str:
        return text if self.key == _NO_KEY else text.replace(self.key, "[key]")

    def status_error(self, status: int, body: str, headers: Mapping[str, str]) -> MetaharnessError:
        said = self.without_key(body)
        problem = f"{self.config.name} answered {status}: {' '.join(said.split())[:600]}"
        if status == 402 or (status in (400, 429) and any(sign in body for sign in _OUT_OF_FUNDS)):
            return InfrastructureError(problem, "Add funds to the account, then run the same command again.")
        if status in (401, 403):
            key = f"the key in {self._variable}" if self._variable else "that `api_key_env` names a key"
            return InfrastructureError(problem, f"Check {key}, then run the same command again.")
        if status in (408, 409, 429) or status >= 500:
            return TransientError(problem, retry_after=_retry_after(headers))
        if status in (400, 413, 422):
            refusal = RefusedRequestError(problem)
            refusal.answer = Answer(status=status, body=said)
            return refusal
        return InfrastructureError(problem, "Check the model's `name` and `base_url`.")

    def connection_error(self, error: Exception) -> TransientError:
        cause = type(error if isinstance(error, TimeoutError) else error.__cause__ or error).__name__
        unsent = cause in ("ConnectError", "ConnectTimeout", "PoolTimeout")
        return TransientError(f"{self.identity} did not answer ({cause})", billed=not unsent)

    def unreadable(self) -> TransientError:
        return TransientError(f"{self.identity} sent a reply that cannot be read", billed=True)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds()
    return None
