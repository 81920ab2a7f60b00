"""A provider's address, and the pool of connections to it.

It uses aiohttp, which spends a quarter of the time on a call that httpx does. aiohttp is slow to import, so this module
is imported only once a model is opened.
"""

import base64
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from metaharness.models.base import TransientError
from metaharness.models.providers.transport import CONNECTIONS, Response

_CONNECT_SECONDS = 10
# This is below most servers' own limit. If a server closed a connection under a call, we would have to count the call
# as billed.
_IDLE_SECONDS = 4


class Endpoint:
    """Posts requests to paths under `url`, with `headers`. `label` names the server in errors, and holds no key."""

    def __init__(self, url: str, headers: Mapping[str, object], label: str) -> None:
        address = urlsplit(url)
        self._label = label
        self._address = address._replace(netloc=address.netloc.rpartition("@")[2], path=address.path.rstrip("/"))
        # These go with each request. As the session's defaults, aiohttp would also send them to a proxy, on CONNECT.
        self._headers = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
        if address.username is not None:
            login = f"{unquote(address.username)}:{unquote(address.password or '')}"
            self._headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        connector = aiohttp.TCPConnector(limit=CONNECTIONS, keepalive_timeout=_IDLE_SECONDS, ssl=_tls_for(address))
        self._session = aiohttp.ClientSession(
            proxy=_proxy_for(self._address),
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        )

    @asynccontextmanager
    async def post(self, path: str, data: bytes, headers: Mapping[str, str]) -> AsyncIterator[Response]:
        """Yield the response. A connection that fails, also while the block reads from it, raises TransientError."""
        url = self._address._replace(path=self._address.path + path).geturl()
        all_headers = self._headers | {name.lower(): value for name, value in headers.items()}
        try:
            async with self._session.post(url, data=data, headers=all_headers) as response:
                yield Response(response.status, response.headers, response.content.iter_any())
        except aiohttp.ClientError as error:
            never_connected = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            raise self.connection_error(type(error).__name__, was_sent=not never_connected) from None

    def connection_error(self, cause: str, *, was_sent: bool) -> TransientError:
        """Return the error for a failed connection. A request that was sent may have been billed."""
        if was_sent:
            return TransientError(f"{self._label} did not answer ({cause})", billed=True)
        return TransientError(f"{self._label} cannot be reached ({cause})")

    async def close(self) -> None:
        await self._session.close()


def _proxy_for(address: SplitResult) -> str | None:
    """Return the proxy server that the environment sets for an address, if any."""
    if proxy_bypass(address.netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _tls_for(address: SplitResult) -> ssl.SSLContext | bool:
    """Return the certificates to trust. True leaves it to aiohttp."""
    if address.scheme != "https":
        return True
    import httpx2  # It finds the certificates as the providers' SDKs do.

    return httpx2.create_ssl_context()
