"""A scripted Chat Completions server on loopback, for the benchmarks that measure metaharness itself.

Its replies come from a Python function, so no figure about the quality of a harness comes from it.
"""

import asyncio
import json
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

Message = dict[str, Any]
ToolCall = tuple[str, dict[str, Any]]  # the tool's name and its arguments

TOKENS_PER_MESSAGE = 10
TOKENS_PER_REPLY = 5
_RESPONSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


def reply(text: str = "", *calls: ToolCall) -> Message:
    """Return an assistant's message with this text and these tool calls."""
    message: Message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for number, (name, arguments) in enumerate(calls)
        ]
    return message


class Server:
    """Serves at `url` from a thread of its own, for the length of a `with` block.

    `script` takes a request's messages and returns a `reply`, which is sent after `delay` seconds. With a
    `spread`, the delays are log-normal with that mean, and `spread` is the standard deviation of their logarithms.

    `calls` and `tokens` count what was served since the last `reset`. `active_seconds` is the time from the first of
    those requests to the last response.
    """

    def __init__(self, script: Callable[[list[Message]], Message], delay: float = 0.0, spread: float = 0.0) -> None:
        self._script = script
        self._delay = delay
        self._spread = spread
        self._random = random.Random(0)
        self.reset()

        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{port}/v1"

    @property
    def model_settings(self) -> str:
        """The keys of a project file's [model] section that point at this server."""
        return f'provider = "openai"\nname = "m"\nbase_url = "{self.url}"\nprice = {{ input = 1, output = 1 }}'

    def reset(self) -> None:
        self.calls = 0
        self.tokens = 0
        self.active_seconds = 0.0
        self._first_request_at: float | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer the requests of one connection until the client closes it."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                messages = await _read_messages(reader)
                if self._first_request_at is None:
                    self._first_request_at = time.monotonic()
                body = json.dumps(self._complete(messages)).encode()
                await asyncio.sleep(self._delay * self._random.lognormvariate(-(self._spread**2) / 2, self._spread))
                writer.write(_RESPONSE_HEAD % len(body) + body)
                if self._first_request_at is not None:  # `reset` may have been called during the delay.
                    self.active_seconds = time.monotonic() - self._first_request_at
        writer.close()

    def _complete(self, messages: list[Message]) -> dict[str, Any]:
        """Run the script, count the call, and return the body of the response."""
        message = self._script(messages)
        prompt_tokens = TOKENS_PER_MESSAGE * len(messages)
        total_tokens = prompt_tokens + TOKENS_PER_REPLY
        self.calls += 1
        self.tokens += total_tokens

        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": TOKENS_PER_REPLY, "total_tokens": total_tokens}
        return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}


async def _read_messages(reader: asyncio.StreamReader) -> list[Message]:
    """Read one HTTP request, and return the messages in its body."""
    head = await reader.readuntil(b"\r\n\r\n")
    _, _, after_header = head.lower().partition(b"content-length:")
    body = await reader.readexactly(int(after_header.split()[0]))
    messages: list[Message] = json.loads(body)["messages"]
    return messages
