"""How an `HttpModel` reaches its server: directly, or through a cloud's own SDK."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

CONNECTIONS = 1000  # The size of a transport's connection pool.


@dataclass(frozen=True)
class Response:
    """A server's response, of any status. `headers` can be read by their names in lower case."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class Transport(Protocol):
    """Carries requests to one server, with its login. It makes one attempt, and does not look at the status."""

    def post(self, path: str, data: bytes, headers: Mapping[str, str]) -> AbstractAsyncContextManager[Response]:
        """Post JSON to a dialect's path, and yield the response. A streamed body is in server-sent events.

        A connection that fails, also while the block reads from it, raises TransientError. A fault that no retry can
        mend raises RejectedError.
        """

    async def close(self) -> None:
        """Free the connections."""
