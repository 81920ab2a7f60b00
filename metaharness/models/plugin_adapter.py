"""A third party's provider: the public types that it is written against, and the adapter that loads it.

The public `Request` and `Reply` are plain dataclasses, and stay as they are from release to release. The records of the
same names in `base` are stored in traces, and may grow. A plug-in makes one attempt at a call, and the gateway does
the rest, as for any provider.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from pydantic import ValidationError, model_validator

from metaharness.core.config.section import Options
from metaharness.core.errors import InfrastructureError
from metaharness.core.events import Listener, Notice
from metaharness.core.keys import model_keys, redact
from metaharness.core.plugin_loader import Context, Plugin, load_plugin
from metaharness.models import base, errors


@dataclass(frozen=True)
class Request:
    """What a plug-in's model is asked.

    A message has `role`, `content`, `tool_calls` and `tool_call_id`. A system prompt is the first message.
    A tool has `name`, `description` and `parameters`.
    """

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    max_tokens: int
    temperature: float | None
    stop: list[str]


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a plug-in's model answers.

    A tool call has `id`, `name` and `arguments`. Unless both token counts are given, the call costs its worst case.
    """

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    tool_calls: Sequence[Mapping[str, Any]] = ()
    truncated: bool = False


class RefusedError(Exception):
    """A plug-in's model raises this when the request itself is at fault, as when it is too long."""


class Model(Protocol):
    """A plug-in's model. It may also have an `identity` attribute, and `async def close(self)`."""

    async def complete(self, request: Request, /) -> Reply:
        """Make one attempt. After ConnectionError or TimeoutError, the call is retried."""


class PluginProvider(base.ServerProvider):
    """The kind of every provider that is not built in."""

    is_plugin: ClassVar[bool] = True
    has_tool_calls: ClassVar[bool] = True

    options: Options = {}

    @model_validator(mode="after")
    def _check_allow_is_empty(self) -> Self:
        if self.allow:
            raise ValueError("`allow` does not apply to a plug-in's model, which runs no tools itself; remove it")
        return self

    async def open(self, project: Path, emit: Listener) -> base.Model:
        context = Context(project, self.model_dump(), lambda text: emit(Notice(text)))
        plugin = load_plugin("model", self.provider, context)
        plugin.require_method("complete", "request", is_async=True)
        if hasattr(plugin.instance, "close"):
            plugin.require_method("close", is_async=True)
        return _PluginModel(self, plugin, emit)


class _PluginModel:
    """Translates to and from the public types, and turns a plug-in's exceptions into the seam's errors."""

    slots = 64

    def __init__(self, config: PluginProvider, plugin: Plugin, emit: Listener) -> None:
        server = (config.base_url or "").rpartition("@")[2]  # Without any login.
        self.identity = f"{plugin.identity}: {config.name} at {server}"
        self._plugin = plugin
        self._keys = model_keys([config])
        self._emit = emit

    def input_bound(self, request: base.Request, conversation: base.ConversationState) -> int:
        return base.input_bound_for_size(request.json_size, has_tools=bool(request.tools))

    async def complete(self, request: base.Request, conversation: base.ConversationState) -> base.Reply:
        public_request = Request(
            messages=[message.model_dump() for message in request.all_messages],
            tools=[tool.model_dump() for tool in request.tools],
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            stop=list(request.stop),
        )
        try:
            reply = await self._plugin.instance.complete(public_request)
        except RefusedError as error:
            raise errors.RefusedRequestError(redact(f"the model refused the request: {error}", self._keys)) from None
        except (ConnectionError, TimeoutError) as error:
            may_have_arrived = not isinstance(error, ConnectionRefusedError)
            raise errors.TransientError(self._describe(error), billed=may_have_arrived) from None
        except Exception as error:  # noqa: BLE001 - a third party's fault must not become a harness's score
            raise errors.RejectedError(self._describe(error), "Check its options and its key.") from None
        return self._read_reply(reply)

    async def close(self) -> None:
        if not hasattr(self._plugin.instance, "close"):
            return
        try:
            await self._plugin.instance.close()
        except Exception as error:  # noqa: BLE001 - the work is done, and must not be reported as failed
            self._emit(Notice(f"On closing, {self._describe(error)}"))

    def _describe(self, error: Exception) -> str:
        return str(redact(self._plugin.describe_error(error), self._keys))

    def _read_reply(self, reply: object) -> base.Reply:
        if not isinstance(reply, Reply):
            raise self._bad_reply(f"a {type(reply).__name__}, not a Reply")
        usage = None
        if reply.input_tokens is not None and reply.output_tokens is not None:
            usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        fields = {
            "text": reply.text,
            "tool_calls": reply.tool_calls,
            "stop_reason": _stop_reason(reply),
            "usage": usage,
        }
        try:
            return base.Reply.model_validate(fields)
        except ValidationError as error:
            field = error.errors()[0]["loc"][-1]
            raise self._bad_reply(f"a Reply whose `{field}` is not usable") from None

    def _bad_reply(self, what: str) -> InfrastructureError:
        return InfrastructureError(f"{self._plugin.title} returned {what}", "Tell its author.")


def _stop_reason(reply: Reply) -> base.FinishReason:
    if reply.truncated:
        return "length"
    return "tool_calls" if reply.tool_calls else "stop"
