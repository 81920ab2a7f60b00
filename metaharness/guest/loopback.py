"""A job's HTTP server on loopback, through which a provider's SDK or any other program reaches the model.

The server holds no key. It carries each request over the job's link, and the host checks and meters it there.
"""

from __future__ import annotations

import _thread
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import link

_HOST = "127.0.0.1"
_PREFERRED_PORT = 18431  # It is outside the range that the kernel hands out, and the same in every sandbox.
_BACKLOG = 128
_DUMMY_KEY = "metaharness-dummy-key"
_WORKER_PID = os.getpid()  # The worker imports this module before it forks any job.
_original_connect = socket.socket.connect

# The port of the first job's server, which for a harness is its build's, and the port of the latest job's.
_first_port: int | None = None
_current_port: int | None = None


@contextmanager
def serving() -> Iterator[dict[str, str]]:
    """Serve for the current job. Yield the variables by which SDKs, and the libraries around them, find the server."""
    global _first_port, _current_port
    listener = _listen()
    _current_port = listener.getsockname()[1]
    if _first_port is None:
        _first_port = _current_port
    url = f"http://{_HOST}:{_current_port}"
    try:
        # Starting a `threading.Thread` would wait until it runs, which would slow down every episode.
        _thread.start_new_thread(_accept_connections, (listener, link.current()))
        yield {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": _DUMMY_KEY,
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_BASE": url,
            "ANTHROPIC_API_KEY": _DUMMY_KEY,
            "METAHARNESS_WORLD_URL": f"{url}/world",
        }
    finally:
        # A forked job is about to exit, which closes the server, so its answer need not wait for that.
        if os.getpid() == _WORKER_PID:
            with listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def serving_this_process() -> Iterator[None]:
    """Serve a Python harness, which runs in this very process.

    A client that the harness made while it was built knows the port of the build's server. Its connections are
    redirected to the current job's server.
    """
    with serving() as variables:
        os.environ.update(variables)
        socket.socket.connect = _connect_to_current_job  # type: ignore[method-assign, assignment]
        yield


def is_gateway_port(port: int) -> bool:
    """Say whether a connection to this port on loopback reaches the current job's server."""
    return _current_port is not None and port in (_first_port, _current_port)


def _listen() -> socket.socket:
    """Inline jobs run one at a time, so they can reuse one port. Each forked job needs a port of its own."""
    if os.getpid() == _WORKER_PID:
        with suppress(OSError):
            return socket.create_server((_HOST, _first_port or _PREFERRED_PORT), backlog=_BACKLOG)
    return socket.create_server((_HOST, 0), backlog=_BACKLOG)


def _accept_connections(listener: socket.socket, host: link.Link) -> None:
    with suppress(OSError):
        while True:
            connection, address = listener.accept()
            from .loopback_handler import serve  # This import is slow, and most harnesses never connect.

            try:
                threading.Thread(target=serve, args=(connection, address, host), daemon=True).start()
            except RuntimeError:  # The sandbox is at its process limit.
                connection.close()


def _connect_to_current_job(self: socket.socket, address: Any) -> None:
    if isinstance(address, tuple) and address[:2] == (_HOST, _first_port):
        address = (_HOST, _current_port)
    _original_connect(self, address)
