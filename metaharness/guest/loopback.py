"""The gateway as a program sees it: an HTTP server on loopback, one for each job, that holds no key."""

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
_USUAL_PORT = 18431  # outside the range that the kernel hands out, and the same in every sandbox
_WORKER = os.getpid()
_KEY = "metaharness-dummy-key"
_connect = socket.socket.connect
_ports: dict[str, int] = {}


def _listen() -> socket.socket:
    if os.getpid() == _WORKER:
        with suppress(OSError):
            return socket.create_server((_HOST, _ports.get("first", _USUAL_PORT)), backlog=128)
    return socket.create_server((_HOST, 0), backlog=128)


def _accept(listener: socket.socket, host: link.Link) -> None:
    with suppress(OSError):
        while True:
            connection, address = listener.accept()
            from .handler import serve  # most harnesses never connect, and the import is slow

            try:
                threading.Thread(target=serve, args=(connection, address, host), daemon=True).start()
            except RuntimeError:  # at the process limit
                connection.close()


@contextmanager
def serving() -> Iterator[dict[str, str]]:
    """Gives the variables by which the providers' SDKs, and the libraries around them, find the server."""
    listener = _listen()
    _ports["now"] = listener.getsockname()[1]
    _ports.setdefault("first", _ports["now"])
    url = f"http://{_HOST}:{_ports['now']}"
    try:
        _thread.start_new_thread(_accept, (listener, link.current()))  # a Thread would wait for it to be running
        yield {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": _KEY,
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_BASE": url,
            "ANTHROPIC_API_KEY": _KEY,
            "METAHARNESS_WORLD_URL": f"{url}/world",
        }
    finally:
        if os.getpid() == _WORKER:  # a fork is about to end, and its answer need not wait for this
            with listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def is_ours(port: int) -> bool:
    return port in _ports.values()


def _redirected(self: socket.socket, address: Any) -> None:
    ours = isinstance(address, tuple) and address[:2] == (_HOST, _ports["first"])
    _connect(self, (_HOST, _ports["now"]) if ours else address)


@contextmanager
def serving_this_process() -> Iterator[None]:
    """A client that was made while the harness was built knows that job's port, so it is led to this job's."""
    with serving() as variables:
        os.environ.update(variables)
        socket.socket.connect = _redirected  # type: ignore[method-assign, assignment]
        yield
