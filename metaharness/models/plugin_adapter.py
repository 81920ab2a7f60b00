"""A third party's model. It makes one attempt at a call; the gateway does all the rest, as for any provider."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from metaharness.core import registry
from metaharness.core.config import ModelConfig
from metaharness.core.errors import InfrastructureError
from metaharness.core.events import Listener, Notice
from metaharness.core.keys import concealed, model_keys
from metaharness.models import base
from metaharness.models.hosted import input_bound

_SLOTS = 64


@dataclass(frozen=True)
class Request:
    """A message has `role`, `content`, `tool_calls` and `tool_call_id`. A system prompt is the first of them.

    A tool has `name`, `description` and `parameters`.
    """

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    max_tokens: int
    temperature: float | None
    stop: list[str]


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A tool call has `id`, `name` and `arguments`. Without both counts, the call is paid for at its worst case."""

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    tool_calls: Sequence[Mapping[str, Any]] = ()
    truncated: bool = False


class RefusedError(Exception):
    """For a model to raise when the request itself is at fault, as when it is too long."""


class Model(Protocol):
    """It may also have an `identity`, and `async def close(self)`."""

    async def complete(self, request: Request, /) -> Reply: ...


class PluggedModel:
    slots = _SLOTS

    def __init__(self, config: ModelConfig, project: Path, emit: Listener) -> None:
        context = registry.Context(project, config.model_dump(), lambda text: emit(Notice(text)))
        self._plugin = plugin = registry.make("model", config.provider, context)
        plugin.require("complete", "request", waits=True)
        if hasattr(plugin.made, "close"):
            plugin.require("close", waits=True)
        self._keys, self._emit = model_keys([config]), emit
        self.identity = f"{plugin.identity}: {config.name} at {(config.base_url or '').rpartition('@')[2]}"

    def input_bound(self, request: base.Request, thread: base.Thread) -> int:
        return input_bound(len(request.model_dump_json(exclude_defaults=True).encode()), has_tools=bool(request.tools))

    async def complete(self, request: base.Request, thread: base.Thread) -> base.Reply:
        messages, tools = ([part.model_dump() for part in parts] for parts in (request.conversation, request.tools))
        asked = Request(messages, tools, request.max_tokens, request.temperature, list(request.stop))
        try:
            reply = await self._plugin.made.complete(asked)
        except RefusedError as error:
            raise base.RefusedRequestError(concealed(f"the model refused the request: {error}", self._keys)) from None
        except (ConnectionError, TimeoutError) as error:
            raise base.TransientError(
                self._fault(error), billed=not isinstance(error, ConnectionRefusedError)
            ) from None
        except Exception as error:  # noqa: BLE001 - a third party's fault, which must not become a harness's score
            raise base.RejectedError(self._fault(error), "Check its options and its key.") from None
        return self._read(reply)

    def _fault(self, error: Exception) -> str:
        return str(concealed(self._plugin.fault(error), self._keys))

    def _read(self, reply: object) -> base.Reply:
        problem = f"a {type(reply).__name__}, not a Reply"
        if isinstance(reply, Reply):
            counts = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
            fields = {
                "text": reply.text,
                "tool_calls": reply.tool_calls,
                "stop_reason": "length" if reply.truncated else "tool_calls" if reply.tool_calls else "stop",
                "usage": None if None in counts.values() else counts,
            }
            try:
                return base.Reply.model_validate(fields)
            except ValidationError as error:
                problem = f"a Reply whose `{error.errors()[0]['loc'][-1]}` is not usable"
        raise InfrastructureError(f"{self._plugin.title} returned {problem}", "Tell its author.")

    async def close(self) -> None:
        try:
            if hasattr(self._plugin.made, "close"):
                await self._plugin.made.close()
        except Exception as error:  # noqa: BLE001 - the work is done, and must not be reported as failed
            self._emit(Notice(f"On closing, {self._fault(error)}"))
