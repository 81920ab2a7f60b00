"""Small things that every user of the Docker SDK here needs."""

import os
import socket
from contextlib import suppress
from typing import Any

from docker.errors import DockerException

from metaharness.core import janitor

ENGINE_ERRORS = (DockerException, OSError)  # The SDK's connection errors are OSErrors.
UNREACHABLE = "the Docker engine cannot be reached"

# What the SDK returns for `attach_socket` and `exec_start`. Its type depends on how the engine is reached.
Connection = Any


def container_labels() -> dict[str, str]:
    """Return the labels by which the janitor, or a user, finds the containers of this command."""
    return {"metaharness.pid": str(os.getpid()), **janitor.label()}


def explain(error: Exception) -> str:
    """Return the engine's own explanation of an error, if it gave one."""
    return str(getattr(error, "explanation", None) or error)


def raw_socket(connection: Connection) -> Any:
    """Return the socket, or the TLS or SSH object like one, that the SDK has wrapped."""
    return getattr(connection, "_sock", connection)


def hang_up(connection: Connection | None) -> None:
    """End a connection. Its file descriptor is closed when its last user lets go of it.

    The SDK ties the connection and its response into a reference cycle, which would keep the descriptor open until a
    garbage collection, so the cycle is broken here. Closing the descriptor here instead would not be safe: a thread
    that is still reading could get another file with the same number.
    """
    if connection is None:
        return
    with suppress(OSError):
        raw_socket(connection).shutdown(socket.SHUT_RDWR)
    with suppress(AttributeError):
        del connection._response
