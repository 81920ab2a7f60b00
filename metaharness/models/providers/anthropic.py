"""The `anthropic` provider: Anthropic's Messages API, through its SDK."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar

from metaharness.core.config.model import DialectName
from metaharness.core.events import Listener
from metaharness.core.resources import without_variables
from metaharness.models.base import ConversationState, Message, Model, Reply, Request
from metaharness.models.dialects import MESSAGES
from metaharness.models.dialects.base import MALFORMED, Body
from metaharness.models.dialects.messages import write_tool_use
from metaharness.models.providers.http import HttpModel, HttpProvider

_CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_FAILED_BEFORE_SENDING = ("ConnectError", "ConnectTimeout", "PoolTimeout")  # The errors of the SDK's HTTP library.


class AnthropicProvider(HttpProvider):
    """The settings and capabilities of provider = "anthropic"."""

    official_url: ClassVar[str] = "https://api.anthropic.com"
    default_key_variable: ClassVar[str | None] = "ANTHROPIC_API_KEY"
    native_dialects: ClassVar[tuple[DialectName, ...]] = ("messages",)
    cache_write_factor: ClassVar[float] = 1.25

    async def open(self, project: Path, emit: Listener) -> Model:
        return AnthropicModel(self)


class AnthropicModel(HttpModel):
    """Our own calls go through the SDK. A program's requests are forwarded with the SDK's headers."""

    def __init__(self, config: HttpProvider) -> None:
        import anthropic

        key = config.read_key()
        root_url = config.url.removesuffix("/v1")
        # The SDK takes account ids and extra headers from the environment, which only Anthropic's server may get.
        with nullcontext() if config.is_official else without_variables("ANTHROPIC_"):
            self._client = anthropic.AsyncAnthropic(
                api_key=key, base_url=root_url, max_retries=0, timeout=config.timeout
            )
        super().__init__(config, f"{root_url}/v1", {**self._client.default_headers, **self._client.auth_headers})

    async def complete(self, request: Request, conversation: ConversationState) -> Reply:
        import anthropic

        try:
            body = _write_request(request, conversation, self._config.name)
            reply_bytes = await self._client.post(f"/v1{MESSAGES.path}", body=body, cast_to=bytes)
            return MESSAGES.read_reply(json.loads(reply_bytes))
        except anthropic.APIStatusError as error:
            raise self._status_error(error.status_code, error.response.text, error.response.headers) from None
        except anthropic.APIConnectionError as error:
            cause = type(error.__cause__ or error).__name__
            raise self._endpoint.connection_error(cause, was_sent=cause not in _FAILED_BEFORE_SENDING) from None
        except (anthropic.APIError, *MALFORMED) as error:  # The SDK passes on whatever a 200 holds, unchecked.
            raise self._unreadable_reply_error() from error

    async def close(self) -> None:
        await self._client.close()
        await super().close()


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
