"""The transport for a cloud: its official SDK addresses each request and adds the login.

The SDK sends through our `Connections`, so certificates, proxies and lost replies mean the same for every provider.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import httpx2
from yarl import URL

from metaharness.core.errors import MetaharnessError
from metaharness.models.errors import RejectedError, TransientError
from metaharness.models.providers.connections import Connections
from metaharness.models.providers.transport import Response

if TYPE_CHECKING:
    from anthropic import AsyncAnthropicBedrock, AsyncAnthropicVertex
    from openai import AsyncOpenAI

    from metaharness.models.providers.cloud import CloudProvider

    SdkClient = AsyncOpenAI | AsyncAnthropicBedrock | AsyncAnthropicVertex

_LOGIN_HEADERS = ("authorization", "api-key", "x-amz-security-token")
# The key under which a response carries its request's secrets. An SDK may wipe them from a request that has failed.
_SECRETS = "metaharness.secrets"
_MIN_SECRET_BYTES = 12  # Anything shorter may be an ordinary word.
# aiohttp has decoded the body, so these no longer describe it.
_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class SdkTransport:
    """Posts requests through an SDK's client, which must have been built on `http_client_for(config)`."""

    def __init__(self, config: "CloudProvider", client: "SdkClient") -> None:
        self._config = config
        self._client = client

    @asynccontextmanager
    async def post(self, path: str, data: bytes, headers: Mapping[str, str]) -> AsyncIterator[Response]:
        response = await self._send(path, data, headers)
        try:
            yield Response(response.status_code, response.headers, self._read(response))
        finally:
            await response.aclose()

    async def close(self) -> None:
        await self._client.close()

    async def _send(self, path: str, data: bytes, headers: Mapping[str, str]) -> httpx2.Response:
        body = json.loads(data) | {"model": self._config.cloud_name}
        try:
            return await self._client.post(
                f"/v1{path}" if self._config.speaks_messages else path,
                cast_to=httpx2.Response,
                body=body,
                options={"headers": dict(headers), "max_retries": 0},
                stream=bool(body.get("stream")),
            )
        except Exception as error:  # noqa: BLE001 - each source of logins has errors of its own
            return self._response_in(error)

    def _response_in(self, error: Exception) -> httpx2.Response:
        """Return the response for whose status the SDK has raised an error. Raise our own error for any other."""
        for own_error in (error, error.__cause__):  # The SDK wraps most errors of `Connections`.
            if isinstance(own_error, MetaharnessError):
                raise own_error from None
        response = getattr(error, "response", None)
        if isinstance(response, httpx2.Response):
            return response
        # Nothing was sent, so the login has failed.
        raise RejectedError(*self._config.explain_failed_login(error)) from None

    async def _read(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        """Yield the body in whole lines, without the login. AWS quotes a session token when a signature is wrong."""
        secrets = response.extensions[_SECRETS]
        unfinished = b""
        try:
            async for chunk in response.aiter_bytes():
                lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                yield _without(secrets, lines + newline)
        except MetaharnessError:
            raise
        except Exception as error:  # noqa: BLE001 - the decoder of Bedrock's streams has errors of its own
            problem = f"{self._config.label} sent a reply that cannot be read ({type(error).__name__})"
            raise TransientError(problem, billed=True) from None
        yield _without(secrets, unfinished)


def http_client_for(config: "CloudProvider") -> httpx2.AsyncClient:
    """Return the HTTP client on which to build a cloud's SDK client. Closing either closes both."""
    return httpx2.AsyncClient(transport=_Wire(config))


class _Wire(httpx2.AsyncBaseTransport):
    """Sends an SDK's requests through `Connections`, exactly as they were signed."""

    def __init__(self, config: "CloudProvider") -> None:
        # A redirect would take the login to another server.
        self._connections = Connections(config.url, config.label, follow_redirects=False)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = URL(str(request.url), encoded=True)
        exchange = self._connections.post(url, await request.aread(), request.headers)
        stack = AsyncExitStack()
        response = await stack.enter_async_context(exchange)
        headers = [
            (name.encode(), value.encode(errors="surrogateescape"))
            for name, value in response.headers.items()
            if name.lower() not in _ENCODING_HEADERS
        ]
        return httpx2.Response(
            response.status,
            headers=headers,
            stream=_Body(response.chunks, stack),
            extensions={_SECRETS: _secrets_in(request.headers)},
        )

    async def aclose(self) -> None:
        await self._connections.close()


class _Body(httpx2.AsyncByteStream):
    """A response's body. `stack` holds the open exchange, which turns a broken connection into our own error."""

    def __init__(self, chunks: AsyncIterator[bytes], stack: AsyncExitStack) -> None:
        self._chunks = chunks
        self._stack = stack

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with self._stack:
            async for chunk in self._chunks:
                yield chunk

    async def aclose(self) -> None:
        await self._stack.aclose()


def _secrets_in(headers: httpx2.Headers) -> list[bytes]:
    values = [headers.get(name, "").removeprefix("Bearer ").encode() for name in _LOGIN_HEADERS]
    return [value for value in values if len(value) >= _MIN_SECRET_BYTES]


def _without(secrets: list[bytes], text: bytes) -> bytes:
    for secret in secrets:
        text = text.replace(secret, b"[key]")
    return text
