"""The transport for a server that takes the same headers with every request, and so needs no SDK."""

import base64
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from urllib.parse import unquote, urlsplit

from metaharness.models.providers.connections import Connections
from metaharness.models.providers.transport import Response


class Endpoint:
    """Posts requests to paths under `url`, with `headers`. `label` names the server in errors, and holds no key."""

    def __init__(self, url: str, headers: Mapping[str, object], label: str) -> None:
        address = urlsplit(url)
        self._address = address._replace(netloc=address.netloc.rpartition("@")[2], path=address.path.rstrip("/"))
        # These go with each request. As the session's defaults, aiohttp would also send them to a proxy, on CONNECT.
        self._headers = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
        if address.username is not None:
            login = f"{unquote(address.username)}:{unquote(address.password or '')}"
            self._headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._connections = Connections(self._address.geturl(), label, follow_redirects=True)

    def post(self, path: str, data: bytes, headers: Mapping[str, str]) -> AbstractAsyncContextManager[Response]:
        url = self._address._replace(path=self._address.path + path).geturl()
        all_headers = self._headers | {name.lower(): value for name, value in headers.items()}
        return self._connections.post(url, data, all_headers)

    async def close(self) -> None:
        await self._connections.close()
