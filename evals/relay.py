"""A loopback Anthropic endpoint at which a person or a model answers the agent's requests by hand.

    python evals/relay.py FOLDER PORT

What is new in request N is written to FOLDER/N.request.txt. The relay then waits for FOLDER/N.reply.json:
{"text": "...", "calls": [["tool", {"argument": "value"}], ...]}. Token counts are estimates.
"""

import itertools
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

NUMBERS = itertools.count(1)


def news(body: dict[str, Any], first: bool) -> str:
    parts = [body["system"], json.dumps(body["tools"], indent=1)] if first else []
    parts += [block.get("text") or block["content"] for block in body["messages"][-1]["content"]]
    return "\n-----\n".join(parts) + "\n"


class ModelProxy(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["content-length"]))
        folder, number = Path(sys.argv[1]), next(NUMBERS)
        (folder / f"{number}.request.txt").write_text(news(json.loads(asked), number == 1))
        while not (path := folder / f"{number}.reply.json").exists():
            time.sleep(0.2)
        reply = json.loads(path.read_text())
        content = [{"type": "text", "text": reply["text"]}] + [
            {"type": "tool_use", "id": f"call_{number}_{index}", "name": name, "input": arguments}
            for index, (name, arguments) in enumerate(reply["calls"])
        ]
        message = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": "relay",
            "content": content,
            "stop_reason": "tool_use" if reply["calls"] else "end_turn",
            "usage": {"input_tokens": len(asked) // 4, "output_tokens": path.stat().st_size // 4},
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(message).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[2])), ModelProxy).serve_forever()
