"""A container's standard streams, which the engine interleaves on one socket."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress
from typing import Any

_HEADER, _STDOUT = struct.Struct(">BxxxI"), 1  # the stream, and the length of what follows


class Attachment(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, attached: Any) -> None:
        self.reader = asyncio.StreamReader()
        self._attached = attached  # it keeps the SDK's connection alive
        self._buffer = bytearray()
        self._said = ""

    async def open(self) -> None:
        connection = raw_socket(self._attached)
        own = connection.dup() if _is_plain(connection) else _bridged(connection)
        self._transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, sock=own)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            stream, length = _HEADER.unpack_from(self._buffer)
            if len(self._buffer) < (end := _HEADER.size + length):
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            if stream == _STDOUT:
                self.reader.feed_data(payload)
            else:
                self._said = (self._said + payload.decode(errors="replace"))[-1000:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.reader.feed_eof()

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def last_words(self) -> str:
        return self._said.strip()

    def close(self) -> None:
        if hasattr(self, "_transport"):
            self._transport.abort()
        hang_up(self._attached)
        self._attached = None


def raw_socket(attached: Any) -> Any:
    return getattr(attached, "_sock", attached)


def hang_up(attached: Any) -> None:
    """Ends a connection that the SDK has handed over. Its descriptor is closed when its last user lets go of it.

    The SDK ties the connection and its response into a cycle, which would keep the descriptor until a collection.
    Closing it here instead could let a thread that is still reading get another file of the same number.
    """
    if attached is None:
        return
    with suppress(OSError):
        raw_socket(attached).shutdown(socket.SHUT_RDWR)
    with suppress(AttributeError):
        del attached._response


def _is_plain(connection: object) -> bool:
    return type(connection) is socket.socket


def _bridged(connection: Any) -> socket.socket:
    """The event loop cannot take over a TLS or SSH connection, so two threads copy it to a socket that it can."""

    def copy(source: Any, sink: Any) -> None:
        with suppress(OSError, ValueError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            theirs.shutdown(socket.SHUT_RDWR)

    ours, theirs = socket.socketpair()
    connection.settimeout(None)
    for ends in ((connection, theirs), (theirs, connection)):
        threading.Thread(target=copy, args=ends, daemon=True).start()
    return ours
