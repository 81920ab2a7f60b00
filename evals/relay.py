"""Serves the Anthropic Messages API on loopback, so that a person or a model can answer a proposer in files.

    python -m evals.relay FOLDER PORT

What is new in request N is written to FOLDER/N.request.txt. The relay then waits, for as long as it takes, for
FOLDER/N.reply.txt. evals/relay_client.py reads and writes those files, and describes a reply. If a reply cannot be
read, the next request says why and asks again. The proposer sees nothing of that, and it is not counted.

Tokens are estimated as one for every four bytes of the prompt or the reply, so a model's own thinking is not counted.
"""

import argparse
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from evals.relay_client import END_OF_RUN, POLL_SECONDS, reply_file, request_file, write_whole

Body = dict[str, Any]  # a request, a response or a part of one, in the form of the Messages API

BYTES_PER_TOKEN = 4
NEW_CONVERSATION = "A new conversation starts here. Nothing from an earlier request is part of it.\n\n"
SAME_CONVERSATION = "The conversation goes on.\n\n"
SETTLING_SECONDS = 2.0  # A reply with no last line is taken to be still in writing until it is this old.

_LAST_LINE = re.compile(r"^@@end\s*\Z", re.MULTILINE)
_CALL_LINE = re.compile(r"^@@call\b", re.MULTILINE)
_ARGUMENT_LINE = re.compile(r"^@@arg\b", re.MULTILINE)


class MalformedReplyError(Exception):
    """A reply does not have the form that evals/relay_client.py describes."""


class RequestLimitError(Exception):
    """A conversation would start after the relay's limit on requests."""


@dataclass
class Usage:
    """The totals of a run.

    `new_input_tokens` leaves out the start that a prompt shares with an earlier one, which a prompt cache would serve.
    """

    requests: int = 0
    conversations: int = 0
    input_tokens: int = 0
    new_input_tokens: int = 0
    output_tokens: int = 0


class Relay:
    """Puts one request at a time to whoever answers in `folder`, which must be empty or new.

    After `request_limit` requests, the conversation under way may finish but no other starts. `transcript` is a file
    that gets each whole request with its response, as a line of JSON.
    """

    def __init__(self, folder: Path, request_limit: int | None = None, transcript: Path | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty. Name a new folder for the requests and the replies.")
        self.usage = Usage()
        self._folder = folder
        self._request_limit = request_limit
        self._transcript = transcript
        self._file_number = 0
        self._prompts: list[str] = []  # the latest prompt of each conversation

    @property
    def is_at_limit(self) -> bool:
        return self._request_limit is not None and self.usage.requests >= self._request_limit

    def respond(self, request: Body) -> Body:
        """Show what is new in a request, wait for a reply that can be read, and return the API's response."""
        prompt = _show_preamble(request) + _show_messages(request["messages"])
        has_history = any(message["role"] == "assistant" for message in request["messages"])
        goes_on = has_history and bool(self._prompts) and prompt.startswith(self._prompts[-1])
        if goes_on:
            text = SAME_CONVERSATION + _show_messages(_since_last_reply(request["messages"]))
        elif self.is_at_limit:
            raise RequestLimitError(f"the relay starts no conversation after {self._request_limit} requests")
        else:
            text = NEW_CONVERSATION + prompt

        reply, content = self._ask(text, request.get("tools", []))
        response = {
            "id": f"msg_{self._file_number}",
            "type": "message",
            "role": "assistant",
            "model": "relay",
            "content": content,
            "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn",
            "usage": {"input_tokens": _count_tokens(prompt), "output_tokens": _count_tokens(reply)},
        }
        self._count(prompt, reply, goes_on=goes_on)
        if self._transcript:
            with self._transcript.open("a", encoding="utf-8") as transcript:
                transcript.write(json.dumps({"request": request, "response": response}) + "\n")
        return response

    def complete(self, prompt: str) -> str:
        """Return the reply to a prompt that stands alone."""
        response = self.respond({"messages": [{"role": "user", "content": prompt}]})
        return _show_content(response["content"])

    def close(self) -> None:
        """Tell whoever answers that the run is over."""
        self._write_request(END_OF_RUN)

    @contextmanager
    def serving(self, port: int = 0) -> Iterator[str]:
        """Serve the API during the block, and yield its address."""
        with _Server(self, port) as server:
            threading.Thread(target=server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()  # After an interrupt this is skipped, because it would wait for a reply.

    def _ask(self, text: str, tools: list[Body]) -> tuple[str, list[Body]]:
        """Return the first reply that can be read, and its content blocks."""
        while True:
            self._write_request(text)
            path = reply_file(self._folder, self._file_number)
            reply = _wait_for_reply(path)
            try:
                return reply, parse_reply(reply, tools, f"call_{self._file_number}")
            except MalformedReplyError as error:
                text = f"Your reply was not sent, because {error}. It is kept in {path}. Hand in all of it again.\n"

    def _write_request(self, text: str) -> None:
        self._file_number += 1
        write_whole(request_file(self._folder, self._file_number), text.encode(errors="replace"))

    def _count(self, prompt: str, reply: str, *, goes_on: bool) -> None:
        shared_starts = [os.path.commonprefix([prompt, earlier]) for earlier in self._prompts]  # noqa: RUF071
        cached = max(shared_starts, key=len, default="")
        if goes_on:
            self._prompts.pop()
        self._prompts.append(prompt)
        self.usage.requests += 1
        self.usage.conversations = len(self._prompts)
        self.usage.input_tokens += _count_tokens(prompt)
        self.usage.new_input_tokens += _count_tokens(prompt) - _count_tokens(cached)
        self.usage.output_tokens += _count_tokens(reply)


def _count_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


# Showing a request


def _show_preamble(request: Body) -> str:
    text = ""
    if request.get("system"):
        text += f"===== system =====\n{_show_content(request['system'])}\n\n"
    for tool in request.get("tools", []):
        schema = json.dumps(tool["input_schema"])
        text += f"===== tool: {tool['name']} =====\n{tool.get('description', '')}\nArguments: {schema}\n\n"
    return text


def _show_messages(messages: list[Body]) -> str:
    return "".join(f"===== {message['role']} =====\n{_show_content(message['content'])}\n\n" for message in messages)


def _show_content(content: str | list[Body]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(_show_block(block) for block in content)


def _show_block(block: Body) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use":
            arguments = [f"@@arg {name}\n{value}" for name, value in block["input"].items()]
            return "\n".join([f"@@call {block['name']}", *arguments])
        case "tool_result":
            position = block["tool_use_id"].rpartition("_")[2]
            return f"----- result of call {position} -----\n{_show_content(block['content'])}"
        case kind:
            return f"[The relay cannot show this {kind}.]"


def _since_last_reply(messages: list[Body]) -> list[Body]:
    last_reply = max(position for position, message in enumerate(messages) if message["role"] == "assistant")
    return messages[last_reply + 1 :]


# Reading a reply


def _wait_for_reply(path: Path) -> str:
    while True:
        if path.exists():
            has_settled = time.time() - path.stat().st_mtime > SETTLING_SECONDS
            reply = path.read_text(encoding="utf-8", errors="replace")
            if has_settled or _LAST_LINE.search(reply):
                return reply
        time.sleep(POLL_SECONDS)


def parse_reply(reply: str, tools: list[Body], id_prefix: str) -> list[Body]:
    """Return a reply's content blocks. Raises MalformedReplyError."""
    last_line = _LAST_LINE.search(reply)
    if not last_line:
        raise MalformedReplyError("its last line is not @@end")
    body = reply[: last_line.start()]
    if re.search(r"^@@end\s*$", body, re.MULTILINE):
        raise MalformedReplyError("@@end stands before its last line. Only the whole reply ends with it")
    text, *calls = _CALL_LINE.split(body)
    if _ARGUMENT_LINE.search(text):
        raise MalformedReplyError("an @@arg line comes before any @@call line")

    content: list[Body] = [{"type": "text", "text": text.strip()}] if text.strip() else []
    schemas = {tool["name"]: tool["input_schema"] for tool in tools}
    for position, call in enumerate(calls, 1):
        head, *arguments = _ARGUMENT_LINE.split(call)
        name = head.strip()
        if name not in schemas:
            raise MalformedReplyError(f"{name[:80]!r} is not a tool. The tools are: {', '.join(schemas) or 'none'}")
        values = dict(_parse_argument(argument, schemas[name]["properties"]) for argument in arguments)
        content.append({"type": "tool_use", "id": f"{id_prefix}_{position}", "name": name, "input": values})
    if not content:
        raise MalformedReplyError("it is empty")
    return content


def _parse_argument(text: str, properties: Body) -> tuple[str, Any]:
    """Return the name and the value of an argument. `text` is all that follows its @@arg."""
    first_line, _, further_lines = text.partition("\n")
    name, _, value = first_line.strip().partition(" ")
    if name not in properties:
        raise MalformedReplyError(f"{name!r} is not an argument of its tool, which takes {', '.join(properties)}")
    value = f"{value}\n{further_lines}".strip() if value else further_lines.removesuffix("\n")
    if properties[name].get("type") == "string":
        return name, value
    try:
        return name, json.loads(value)
    except ValueError:
        raise MalformedReplyError(f"the value of {name} is not JSON") from None


# Serving


class _Server(HTTPServer):
    def __init__(self, relay: Relay, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.relay = relay


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status = HTTPStatus.OK
        try:
            response = self.server.relay.respond(request)
        except RequestLimitError as error:
            status = HTTPStatus.UNAUTHORIZED  # A client does not retry after this status.
            response = {"type": "error", "error": {"type": "authentication_error", "message": str(error)}}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder for the requests and the replies")
    parser.add_argument("port", type=int)
    options = parser.parse_args()
    with Relay(options.folder).serving(options.port):
        threading.Event().wait()


if __name__ == "__main__":
    main()
