"""A container's standard streams, which the engine interleaves on one connection."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress
from typing import Any

from metaharness.sandboxes.docker.engine import Connection, hang_up, raw_socket

_HEADER = struct.Struct(">BxxxI")  # The number of the stream, and the length of the data that follows.
_STDOUT = 1
_KEPT_STDERR_CHARACTERS = 1000


class Attachment(asyncio.Protocol):
    """The `Streams` of a container."""

    def __init__(self, connection: Connection) -> None:
        self.reader = asyncio.StreamReader()
        self._connection = connection  # This reference keeps the SDK's connection alive.
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._stderr = ""

    async def open(self) -> None:
        """Hand the connection to the event loop."""
        raw = raw_socket(self._connection)
        plain_socket = raw.dup() if type(raw) is socket.socket else _bridge_to_plain_socket(raw)
        loop = asyncio.get_running_loop()
        self._transport, _ = await loop.create_connection(lambda: self, sock=plain_socket)

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()
        hang_up(self._connection)
        self._connection = None

    def write(self, data: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)

    def exit_message(self) -> str:
        return self._stderr.strip()

    def data_received(self, data: bytes) -> None:
        """Separate standard output from standard error. The event loop calls this."""
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            stream, length = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + length
            if len(self._buffer) < end:
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            if stream == _STDOUT:
                self.reader.feed_data(payload)
            else:
                text = self._stderr + payload.decode(errors="replace")
                self._stderr = text[-_KEPT_STDERR_CHARACTERS:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.reader.feed_eof()


def _bridge_to_plain_socket(remote: Any) -> socket.socket:
    """Copy a TLS or SSH connection, which the event loop cannot take over, to and from a socket that it can."""
    loop_end, thread_end = socket.socketpair()

    def copy(source: Any, destination: Any) -> None:
        with suppress(OSError, ValueError):
            while data := source.recv(64 * 1024):
                destination.sendall(data)
        with suppress(OSError):
            thread_end.shutdown(socket.SHUT_RDWR)

    remote.settimeout(None)
    threading.Thread(target=copy, args=(remote, thread_end), daemon=True).start()
    threading.Thread(target=copy, args=(thread_end, remote), daemon=True).start()
    return loop_end
