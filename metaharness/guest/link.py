"""A job's line to the host. Several threads may call at once."""

from __future__ import annotations

import itertools
import json
import os
import socket
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .wire import Decoder, Frame, Kind


class RefusedError(Exception):
    """A job cannot be done, for a reason that needs no traceback."""


class StarvedError(RefusedError):
    """A resource ran out, which may be a neighbouring job's doing."""


class ModelError(Exception):
    """The model refused a request, as it does when the prompt is too long."""


class WorldError(Exception):
    """The world refused an action."""


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} is not JSON; use str, numbers, list or dict")


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._decoder = Decoder()
        self._inbox: deque[Frame] = deque()
        self._numbers = itertools.count(1)
        self._replies: dict[int, deque[dict[str, Any]]] = defaultdict(deque)
        self._sending = threading.Lock()
        self._arrived = threading.Condition()
        self._reading = False

    def send(self, message: dict[str, Any]) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("only the episode's own process can reach the host; use threads")
        payload = json.dumps(message, allow_nan=False, default=_plain).encode()
        with self._sending:
            self._connection.sendall(Frame(0, Kind.MESSAGE, payload).encode())

    def receive(self) -> dict[str, Any]:
        while not self._inbox:
            data = self._connection.recv(1 << 18)
            if not data:
                raise ConnectionError("the episode is over")
            self._inbox.extend(self._decoder.feed(data))
        message: dict[str, Any] = json.loads(self._inbox.popleft().payload)
        return message

    def call(
        self, service: str, arguments: dict[str, Any], refusal: type[Exception], part: Callable[[str], None] = print
    ) -> Any:
        """A streamed reply's parts go to `part` as they arrive."""
        number = next(self._numbers)
        self.send({"type": "call", "id": number, "service": service, "arguments": arguments})
        while "part" in (reply := self._await(number)):
            part(reply["part"])
        with self._arrived:
            del self._replies[number]
        if "error" in reply:
            raise refusal(reply["error"])
        return reply["value"]

    def _await(self, number: int) -> dict[str, Any]:
        """One waiting thread at a time reads, and files each reply for the thread that it is meant for."""
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._replies[number] or not self._reading)
                if self._replies[number]:
                    return self._replies[number].popleft()
                self._reading = True
            try:
                reply = self.receive()
                with self._arrived:
                    self._replies[reply["id"]].append(reply)
            finally:
                with self._arrived:
                    self._reading = False
                    self._arrived.notify_all()


_open: list[Link] = []


@contextmanager
def connect(connection: socket.socket) -> Iterator[Link]:
    _open.append(Link(connection))
    try:
        yield _open[-1]
    finally:
        _open.pop()
        connection.close()


def current() -> Link:
    if not _open:
        raise RuntimeError("no episode is running")
    return _open[-1]
