"""Carries one HTTP request from the loopback server to the host, and the response back.

It is apart from loopback.py because `http.server` is slow to import.
"""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from . import link

_MAX_REQUEST_BYTES = 30 * 1024**2
_MAX_CHUNK_LINE_BYTES = 80
_WORLD_PREFIX = "/world/"


def serve(connection: socket.socket, address: Any, host: link.Link) -> None:
    """Answer the request on a connection, and close the connection."""
    with connection, suppress(OSError):
        _Handler(connection, address, host)  # The base class does its work in the constructor.


class _Handler(BaseHTTPRequestHandler):
    """A path under /world/ is an action in the task's world. Any other path is a request for the model."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, address: Any, host: link.Link) -> None:
        self._host = host
        self._is_streaming = False
        super().__init__(connection, address, None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        try:
            body = self._read_body().decode(errors="replace")
            response = self._call_world(body) if self.path.startswith(_WORLD_PREFIX) else self._call_model(body)
        except (ValueError, link.WorldError) as error:
            response = {"status": 400, "body": json.dumps({"error": {"message": str(error)}})}
        except link.ModelError:
            return  # The provider's stream broke, so this one is left broken too.
        self._finish_response(**response)

    do_GET = do_POST

    def log_message(self, *_: Any) -> None:
        """Print nothing. The host writes the trace."""

    def _call_world(self, body: str) -> dict[str, Any]:
        action = {"name": self.path[len(_WORLD_PREFIX) :], "arguments": json.loads(body or "{}")}
        return {"body": json.dumps(self._host.call("world", action, link.WorldError))}

    def _call_model(self, body: str) -> dict[str, Any]:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = {"method": self.command, "path": self.path, "headers": headers, "body": body}
        response: dict[str, Any] = self._host.call("http", request, link.ModelError, self._send_chunk)
        return response

    def _read_body(self) -> bytes:
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            return self._read_chunked_body()
        return self._read_bytes(int(self.headers["content-length"] or 0), already_read=0)

    def _read_chunked_body(self) -> bytes:
        body = bytearray()
        while True:
            size_line = self.rfile.readline(_MAX_CHUNK_LINE_BYTES)
            size = int(size_line.split(b";")[0], 16)
            body += self._read_bytes(size, already_read=len(body))
            line_end = self.rfile.readline(_MAX_CHUNK_LINE_BYTES)
            if size == 0 or not line_end:
                return bytes(body)

    def _read_bytes(self, size: int, already_read: int) -> bytes:
        if not 0 <= size <= _MAX_REQUEST_BYTES - already_read:
            raise ValueError(f"a request may have up to {_MAX_REQUEST_BYTES >> 20} MB")
        return self.rfile.read(size)

    def _send_headers(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        # No connection is kept alive, because one that a fork inherited would carry the calls of two episodes.
        self.send_header("connection", "close")
        self.end_headers()

    def _send_chunk(self, text: str) -> None:
        """Send a part of a streamed response. If the program hangs up, the call goes on, as it is paid for anyway."""
        data = text.encode(errors="replace")
        with suppress(OSError):
            if not self._is_streaming:
                self._is_streaming = True
                self._send_headers(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _finish_response(self, body: str, status: int = 200, type: str = "application/json") -> None:
        """Send the whole response, or the rest of a streamed one. The parameters are the fields of the host's reply."""
        if self._is_streaming:
            if body:
                self._send_chunk(body)
            self._send_chunk("")  # An empty chunk ends the stream.
        else:
            data = body.encode(errors="replace")
            self._send_headers(status, {"content-type": type, "content-length": str(len(data))})
            self.wfile.write(data)
