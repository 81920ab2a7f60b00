"""A provider's address, and the connections to it. aiohttp takes a quarter of the time over a call that httpx does."""

import base64
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # below most servers' own limit: a call on a connection that they close might have been billed


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, object], connections: int) -> None:
        address = urlsplit(url)
        self._address = address._replace(netloc=address.netloc.rpartition("@")[2], path=address.path.rstrip("/"))
        # These go with each request. As the session's defaults, aiohttp would also send them to a proxy, on CONNECT.
        self._headers = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
        if address.username is not None:
            login = f"{unquote(address.username)}:{unquote(address.password or '')}"
            self._headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        proxies = {} if proxy_bypass(self._address.netloc) else getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all")
        if address.scheme == "https":
            import httpx2  # it finds the certificates as the providers' SDKs do

            trusted = httpx2.create_ssl_context()
        self._session = aiohttp.ClientSession(
            proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
            connector=aiohttp.TCPConnector(
                limit=connections, keepalive_timeout=_IDLE_SECONDS, ssl=trusted if address.scheme == "https" else True
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        )

    def post(
        self, path: str, data: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url = self._address._replace(path=self._address.path + path).geturl()
        sent = self._headers | {name.lower(): value for name, value in headers.items()}
        return self._session.post(url, data=data, headers=sent)

    async def close(self) -> None:
        await self._session.close()
