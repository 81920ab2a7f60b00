"""A scripted Chat Completions server on loopback, for measuring metaharness itself. No quality figure comes from it."""

import asyncio
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

Body = dict[str, Any]
TOKENS_A_MESSAGE, TOKENS_A_REPLY = 10, 5
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


def say(text: str = "", *calls: tuple[str, Body]) -> Body:
    tools = [
        {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": text} | ({"tool_calls": tools} if tools else {})


class Server:
    """`script` takes a request's messages, and returns what `say` makes. It answers after `delay` seconds."""

    def __init__(self, script: Callable[[list[Body]], Body], delay: float = 0.0) -> None:
        self._script, self._delay = script, delay
        self.reset()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def reset(self) -> None:
        """`span` is the time from the first request to the last answer."""
        self.calls = self.tokens = 0
        self._first = self.span = 0.0

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                request = json.loads(await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0])))
                self._first = self._first or time.monotonic()
                data = json.dumps(self._answer(request)).encode()
                await asyncio.sleep(self._delay)
                writer.write(_HEAD % len(data) + data)
                self.span = time.monotonic() - self._first
        writer.close()

    def _answer(self, request: Body) -> Body:
        message, sent = self._script(request["messages"]), TOKENS_A_MESSAGE * len(request["messages"])
        self.calls += 1
        self.tokens += sent + TOKENS_A_REPLY
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": sent, "completion_tokens": TOKENS_A_REPLY, "total_tokens": sent + TOKENS_A_REPLY}
        return {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
