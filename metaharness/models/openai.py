"""OpenAI's Chat Completions, and every server that speaks it, through OpenAI's SDK."""

import json
from contextlib import suppress

import openai
from openai.types.chat import ChatCompletion

from metaharness.config import ModelConfig
from metaharness.models.base import Message, Reply, Request, Thread, ToolCall, TransientError, Usage
from metaharness.models.hosted import HostedModel
from metaharness.records import Json, as_text

_STOP_REASONS: dict[str, Json] = {"length": "length", "tool_calls": "tool_calls", "content_filter": "refusal"}


class OpenAIModel(HostedModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, "https://api.openai.com/v1", "OPENAI_API_KEY")
        with self.without_provider_settings("OPENAI_"):
            self._client = openai.AsyncOpenAI(
                api_key=self.key, base_url=self.url, max_retries=0, timeout=config.timeout
            )
        self._completions = self._client.chat.completions  # a slow import, which no episode's clock should pay for
        # OpenAI's reasoning models refuse the older name. Other servers may ignore the newer one in
        # silence, which would let a reply outgrow its reservation.
        self._limit_name = "max_completion_tokens" if self.official else "max_tokens"

    async def complete(self, request: Request, thread: Thread) -> Reply:
        body = _body(request, thread)
        body[self._limit_name] = request.max_tokens
        try:
            return _reply(await self._completions.create(model=self.config.name, **body))
        except openai.APIStatusError as error:
            if "max_tokens" in body and error.code == "unsupported_parameter" and error.param == "max_tokens":
                self._limit_name = "max_completion_tokens"
                raise TransientError(error.message, retry_after=0) from None
            raise self.status_error(error.status_code, error.response.text, error.response.headers) from None
        except openai.APIConnectionError as error:
            raise self.connection_error(error) from None
        except (openai.APIError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise self.unreadable() from error  # the SDK passes on whatever a 200 holds, unchecked

    async def close(self) -> None:
        await self._client.close()


def _message(message: Message, thread: Thread) -> dict[str, Json]:
    wire = message.model_dump(include={"role", "content", "tool_call_id"}, exclude_none=True)
    if message.tool_calls:
        wire["content"] = message.content or None
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}
            for call in message.tool_calls
        ]
        for fields in thread.reasoning.get(message.tool_calls[0].id, []):
            wire |= fields
    return wire


def _body(request: Request, thread: Thread) -> dict[str, Json]:
    """Prompt caching needs no field here: servers cache a prefix that stays the same."""
    body: dict[str, Json] = {"messages": [_message(message, thread) for message in request.conversation]}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.stop:
        body["stop"] = request.stop
    return body


def _arguments(text: str) -> dict[str, Json] | str:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text or "{}"), dict):
            return value
    return text


def _reply(completion: ChatCompletion) -> Reply:
    choice, usage = completion.choices[0], None
    if completion.usage and completion.usage.prompt_tokens:
        details = completion.usage.prompt_tokens_details
        usage = Usage(
            input_tokens=completion.usage.prompt_tokens,
            output_tokens=completion.usage.completion_tokens,  # includes reasoning tokens
            cache_read_tokens=(details and details.cached_tokens) or 0,
            cache_write_tokens=(details and details.cache_write_tokens) or 0,
        )
    # Not OpenAI's, but the servers of open reasoning models send these and expect them back.
    extra = choice.message.model_extra or {}
    thought = {name: extra[name] for name in ("reasoning_content", "reasoning_details") if extra.get(name)}
    return Reply(
        text=choice.message.content or choice.message.refusal or "",
        tool_calls=[
            ToolCall(id=call.id, name=call.function.name, arguments=_arguments(as_text(call.function.arguments)))
            for call in choice.message.tool_calls or []
            if call.type != "custom"
        ],
        stop_reason=_STOP_REASONS.get(choice.finish_reason, "stop"),
        usage=usage,
        reasoning=[thought] if thought else [],
    )
