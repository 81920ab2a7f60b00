"""One HTTP request from a program, carried to the host and back."""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from . import link

_LARGEST = 30 * 1024**2


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    host: link.Link
    _streaming = False

    def __init__(self, connection: socket.socket, address: Any, host: link.Link) -> None:
        self.host = host
        super().__init__(connection, address, None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        answer: dict[str, Any]
        try:
            body = self._body()
            if self.path.startswith("/world/"):
                action = {"name": self.path[len("/world/") :], "arguments": json.loads(body or "{}")}
                answer = {"body": json.dumps(self.host.call("world", action, link.WorldError))}
            else:
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = {"method": self.command, "path": self.path, "headers": headers, "body": body}
                answer = self.host.call("http", request, link.ModelError, self._send_part)
        except (ValueError, link.WorldError) as error:
            answer = {"status": 400, "body": json.dumps({"error": {"message": str(error)}})}
        except link.ModelError:
            return  # the provider's stream broke, and so does ours
        self._finish(**answer)

    do_GET = do_POST

    def _body(self) -> str:
        chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
        data = bytearray()
        while True:
            size = (
                int(self.rfile.readline(80).split(b";")[0], 16) if chunked else int(self.headers["content-length"] or 0)
            )
            if not 0 <= size <= _LARGEST - len(data):
                raise ValueError(f"a request may have up to {_LARGEST >> 20} MB")
            data += self.rfile.read(size)
            if not chunked or not self.rfile.readline(80) or not size:
                return data.decode(errors="replace")

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        # No connection is kept: one that a fork inherited would carry two episodes' calls.
        for name, value in {**headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_part(self, text: str) -> None:
        """The call goes on if the program hangs up: it is paid for either way."""
        data = text.encode(errors="replace")
        with suppress(OSError):
            if not self._streaming:
                self._streaming = True
                self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _finish(self, body: str, status: int = 200, type: str = "application/json") -> None:
        if self._streaming:
            for part in (body, "") if body else ("",):  # an empty chunk ends the stream
                self._send_part(part)
        else:
            data = body.encode(errors="replace")
            self._begin(status, {"content-type": type, "content-length": str(len(data))})
            self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        """The host writes the trace."""


def serve(connection: socket.socket, address: Any, host: link.Link) -> None:
    with connection, suppress(OSError):
        _Handler(connection, address, host)
