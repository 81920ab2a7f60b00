"""What a harness is given: `ctx` and `episode`."""

from __future__ import annotations

import json
import random
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from . import link
from .wire import MAX_DEPTH, MAX_VALUES

_LONGEST_LOG = 16 * 1024**2  # no trace has room for more


class Fields(dict[str, Any]):
    """A JSON object whose keys are also attributes: `example.input` or `example["input"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no .{name}; the fields are {', '.join(self)}") from None


class Context:
    ModelError = link.ModelError
    WorldError = link.WorldError

    def __init__(self, train: list[dict[str, Any]], labels: list[str], corpus: Iterable[dict[str, Any]] = ()) -> None:
        self.train = [Fields(example) for example in train]
        self.labels = labels
        self.corpus = [Fields(entry) for entry in corpus]

    def model(
        self,
        messages: str | list[dict[str, Any]],
        *,
        system: str | None = None,
        tools: list[dict[str, Any]] | None = None,
        max_tokens: int = 1024,
        temperature: float | None = None,
        stop: str | list[str] | None = None,
    ) -> Fields:
        request = {
            "messages": [{"role": "user", "content": messages}] if isinstance(messages, str) else messages,
            "system": system,
            "tools": tools or [],
            "max_tokens": max_tokens,
            "temperature": temperature,
            "stop": [stop] if isinstance(stop, str) else stop or [],
        }
        reply = Fields(link.current().call("model", request, link.ModelError))
        reply["tool_calls"] = [Fields(call) for call in reply["tool_calls"]]
        return reply

    def log(self, **fields: Any) -> None:
        link.current().send({"type": "log", "fields": {name: _loggable(fields[name]) for name in fields}})


def _loggable(value: Any) -> Any:
    """A log line never fails an episode: what the host would not take as JSON is logged as text."""
    with suppress(Exception):
        text = json.dumps(value, default=repr)
        if len(text) > _LONGEST_LOG:
            return text[:_LONGEST_LOG]
        plain = json.loads(text, parse_constant=str)
        return plain if _is_modest(plain) else text
    with suppress(Exception):  # a __repr__ may raise anything
        return repr(value)[:_LONGEST_LOG]
    return f"<{type(value).__name__} that cannot be shown>"


def _is_modest(value: Any) -> bool:
    level, count = [value], 0
    for _ in range(MAX_DEPTH - 1):  # the message itself takes two levels
        count += len(level)
        nested = (item for item in level if isinstance(item, (list, dict)))
        level = [inner for item in nested for inner in (item.values() if isinstance(item, dict) else item)]
        if not level:
            return count < MAX_VALUES // 4
    return False


class World:
    def call(self, name: str, /, **arguments: Any) -> Any:
        return link.current().call("world", {"name": name, "arguments": arguments}, link.WorldError)


class Episode:
    def __init__(self, input: Any, seed: int, has_world: bool) -> None:
        self.input = input
        self.rng = random.Random(seed)
        self.world = World() if has_world else None
