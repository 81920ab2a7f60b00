"""Serves the Anthropic Messages API on loopback, so that a person or a model can answer the agent proposer in files.

    python evals/relay.py FOLDER PORT

What is new in request N is written to FOLDER/N.request.txt. The relay then waits for FOLDER/N.reply.json, which is

    {"text": "...", "calls": [["tool", {"argument": "value"}], ...]}

The token counts that it reports are estimates. "The agent's run" in docs/reference/results.md was made with it.
"""

import argparse
import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

BYTES_PER_TOKEN = 4
POLL_SECONDS = 0.2


class RelayServer(HTTPServer):
    """Serves one request at a time, and numbers them from 1."""

    def __init__(self, folder: Path, port: int) -> None:
        super().__init__(("127.0.0.1", port), RelayHandler)
        self._folder = folder
        self._requests = 0

    def relay(self, body: bytes) -> dict[str, Any]:
        """Write the request to its file, wait for the reply's file, and return the API's response."""
        self._requests += 1
        number = self._requests
        (self._folder / f"{number}.request.txt").write_text(_new_text(json.loads(body), is_first=number == 1))

        reply_file = self._folder / f"{number}.reply.json"
        while not reply_file.exists():
            time.sleep(POLL_SECONDS)
        reply_bytes = reply_file.read_bytes()
        reply = json.loads(reply_bytes)

        content = [{"type": "text", "text": reply["text"]}]
        for index, (name, arguments) in enumerate(reply["calls"]):
            content.append({"type": "tool_use", "id": f"call_{number}_{index}", "name": name, "input": arguments})
        usage = {"input_tokens": len(body) // BYTES_PER_TOKEN, "output_tokens": len(reply_bytes) // BYTES_PER_TOKEN}
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": "relay",
            "content": content,
            "stop_reason": "tool_use" if reply["calls"] else "end_turn",
            "usage": usage,
        }


class RelayHandler(BaseHTTPRequestHandler):
    server: RelayServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        response = self.server.relay(body)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


def _new_text(request: dict[str, Any], *, is_first: bool) -> str:
    """Return the request's last message. The first request also gets the system prompt and the tools."""
    parts = []
    if is_first:
        parts += [request["system"], json.dumps(request["tools"], indent=1)]
    for block in request["messages"][-1]["content"]:
        parts.append(block.get("text") or block["content"])  # A tool's result has `content` in place of `text`.
    return "\n-----\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="an existing folder for the requests and the replies")
    parser.add_argument("port", type=int)
    options = parser.parse_args()
    RelayServer(options.folder, options.port).serve_forever()


if __name__ == "__main__":
    main()
