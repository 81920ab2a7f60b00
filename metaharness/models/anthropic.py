"""Anthropic's Messages API, through its SDK."""

import json
from contextlib import nullcontext

import anthropic

from metaharness.core.config import ModelConfig
from metaharness.core.records import Json
from metaharness.core.resources import without_variables
from metaharness.models.base import Message, Reply, Request, Thread
from metaharness.models.dialects import MESSAGES
from metaharness.models.dialects.base import MALFORMED
from metaharness.models.endpoint import Endpoint
from metaharness.models.hosted import HostedModel

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class AnthropicModel(HostedModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        # The SDK adds /v1 itself.
        # It also takes account ids and extra headers from the environment, which no other server may get.
        with nullcontext() if self.official else without_variables("ANTHROPIC_"):
            self._client = anthropic.AsyncAnthropic(
                api_key=self.key, base_url=self.url.removesuffix("/v1"), max_retries=0, timeout=config.timeout
            )
        headers = {**self._client.default_headers, **self._client.auth_headers}
        self.endpoint = Endpoint(self.url.removesuffix("/v1") + "/v1", headers, self.slots)

    async def complete(self, request: Request, thread: Thread) -> Reply:
        try:
            body = _body(request, thread) | {"model": self.config.name}
            return MESSAGES.reply(json.loads(await self._client.post(f"/v1{MESSAGES.path}", body=body, cast_to=bytes)))
        except anthropic.APIStatusError as error:
            raise self.status_error(error.status_code, error.response.text, error.response.headers) from None
        except anthropic.APIConnectionError as error:
            raise self.connection_error(error) from None
        except (anthropic.APIError, *MALFORMED) as error:
            raise self.unreadable() from error  # the SDK passes on whatever a 200 holds, unchecked

    async def close(self) -> None:
        await self._client.close()
        await super().close()


def _blocks(message: Message, thread: Thread) -> list[Json]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}]
    if message.tool_calls and message.tool_calls[0].id in thread.reasoning:
        return list(thread.reasoning[message.tool_calls[0].id])  # signed thinking must return unchanged
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    return text + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in message.tool_calls
    ]


def _body(request: Request, thread: Thread) -> dict[str, Json]:
    turns: list[Json] = []
    for message in request.messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system" or not (blocks := _blocks(message, thread)):
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    if thread.cache:
        # The first turn outlives a restart of the conversation. The last two are this request's write
        # and the previous one's, which may lie further back than the provider looks by itself.
        asked = [turn["content"] for turn in turns if turn["role"] == "user"]
        for blocks, index in [(asked[0], 0), *((blocks, -1) for blocks in asked[-2:])]:
            blocks[index] = blocks[index] | _BREAKPOINT
    system = "\n\n".join(message.content for message in request.conversation if message.role == "system")
    optional = {
        "system": system,
        "stop_sequences": request.stop,
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ],
    }
    sampling = {} if request.temperature is None else {"temperature": request.temperature}
    return {"messages": turns, "max_tokens": request.max_tokens} | sampling | {k: v for k, v in optional.items() if v}
