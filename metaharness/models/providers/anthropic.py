"""The `anthropic` provider: Anthropic's Messages API."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar

from metaharness.core.config.model import DialectName
from metaharness.core.events import Listener
from metaharness.core.resources import without_variables
from metaharness.models.base import ConversationState, Message, Model, Reply, Request, StreamSink
from metaharness.models.dialects import MESSAGES
from metaharness.models.dialects.base import Body
from metaharness.models.dialects.messages import write_tool_use
from metaharness.models.providers.http import HttpModel, HttpProvider

_CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class AnthropicProvider(HttpProvider):
    """The settings and capabilities of provider = "anthropic"."""

    official_url: ClassVar[str] = "https://api.anthropic.com"
    default_key_variable: ClassVar[str | None] = "ANTHROPIC_API_KEY"
    native_dialects: ClassVar[tuple[DialectName, ...]] = ("messages",)
    cache_write_factor: ClassVar[float] = 1.25

    async def open(self, project: Path, emit: Listener) -> Model:
        from metaharness.models.providers.endpoint import Endpoint

        api_url = f"{self.url.removesuffix('/v1')}/v1"
        return AnthropicModel(self, Endpoint(api_url, _headers_for(self), self.label))


class AnthropicModel(HttpModel):
    """A model behind the Messages API."""

    async def complete(self, request: Request, conversation: ConversationState) -> Reply:
        body = _write_request(request, conversation, self._config.name)
        forwarded = await self.forward(MESSAGES, body, {}, StreamSink(None))
        return forwarded.reply


def _headers_for(config: HttpProvider) -> Mapping[str, object]:
    """Return the headers that the SDK would send with every request."""
    import anthropic

    key = config.read_key()
    # The SDK takes account ids and extra headers from the environment, which only Anthropic's server may get.
    with (
        nullcontext() if config.is_official else without_variables("ANTHROPIC_"),
        anthropic.Anthropic(api_key=key, base_url=config.url) as sdk,
    ):
        return {**sdk.default_headers, **sdk.auth_headers}


def _write_request(request: Request, conversation: ConversationState, model: str) -> Body:
    turns = _write_turns(request.messages, conversation)
    if conversation.use_prompt_cache:
        _add_cache_breakpoints(turns)
    body: Body = {"messages": turns, "max_tokens": request.max_tokens}
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if system := "\n\n".join(message.content for message in request.all_messages if message.role == "system"):
        body["system"] = system
    if request.stop:
        body["stop_sequences"] = request.stop
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    body["model"] = model
    return body


def _write_turns(messages: list[Message], conversation: ConversationState) -> list[Body]:
    """The API wants turns that alternate between user and assistant, so neighbours with the same role are merged."""
    turns: list[Body] = []
    for message in messages:
        blocks = _write_blocks(message, conversation)
        if message.role == "system" or not blocks:
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _write_blocks(message: Message, conversation: ConversationState) -> list[Body]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}]
    if original_blocks := conversation.reasoning_for(message):
        return list(original_blocks)  # Thinking is signed, so the whole reply must go back unchanged.
    blocks: list[Body] = []
    if message.content.strip():
        blocks.append({"type": "text", "text": message.content})
    return blocks + [write_tool_use(call) for call in message.tool_calls]


def _add_cache_breakpoints(turns: list[Body]) -> None:
    """Mark where the provider should cache the prompt.

    The very first block outlives a restart of the conversation. The ends of the last two user turns are where this
    request and the previous one write. The previous one may lie further back than the provider looks by itself.
    """
    user_contents = [turn["content"] for turn in turns if turn["role"] == "user"]
    first = user_contents[0]
    first[0] = first[0] | _CACHE_BREAKPOINT
    for blocks in user_contents[-2:]:
        blocks[-1] = blocks[-1] | _CACHE_BREAKPOINT
