"""OpenAI's Chat Completions, and every server that speaks it, through OpenAI's SDK."""

import json
import re
from collections.abc import Mapping

import openai

from metaharness.config import ModelConfig
from metaharness.errors import MetaharnessError
from metaharness.models.base import Answer, Message, Reply, Request, Thread, TransientError
from metaharness.models.dialects import CHAT
from metaharness.models.dialects.base import MALFORMED, Body, Dialect
from metaharness.models.hosted import HostedModel
from metaharness.models.streams import Sink
from metaharness.records import Json, as_text


class OpenAIModel(HostedModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        with self.without_provider_settings("OPENAI_"):
            self._client = openai.AsyncOpenAI(
                api_key=self.key, base_url=self.url, max_retries=0, timeout=config.timeout
            )
        self.api = self.url
        self.headers = {**self._client.default_headers, **self._client.auth_headers}
        # OpenAI's reasoning models refuse the older name. Other servers may ignore the newer one in
        # silence, which would let a reply outgrow its reservation.
        self._limit_name = "max_completion_tokens" if self.official else "max_tokens"

    async def complete(self, request: Request, thread: Thread) -> Reply:
        body = _body(request, thread)
        body[self._limit_name] = request.max_tokens
        try:
            # Past the SDK's typed layer, which takes longer over a call than all the rest of an episode.
            answer = await self._client.post(CHAT.path, body=body | {"model": self.config.name}, cast_to=bytes)
            return CHAT.reply(json.loads(answer))
        except openai.APIStatusError as error:
            raise self.status_error(error.status_code, error.response.text, error.response.headers) from None
        except openai.APIConnectionError as error:
            raise self.connection_error(error) from None
        except (openai.APIError, *MALFORMED) as error:
            raise self.unreadable() from error  # the SDK passes on whatever a 200 holds, unchecked

    async def forward(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: Sink
    ) -> tuple[Body, Reply, Answer]:
        if dialect is CHAT:
            body = {self._limit_name if key == CHAT.limit else key: value for key, value in body.items()}
        return await super().forward(dialect, body, headers, sink)

    def status_error(self, status: int, body: str, headers: Mapping[str, str]) -> MetaharnessError:
        if "unsupported_parameter" in body and re.search(r'"param":\s*"max_tokens"', body):
            self._limit_name = "max_completion_tokens"
            return TransientError(f"{self.config.name} does not take max_tokens", retry_after=0)
        return super().status_error(status, body, headers)

    async def close(self) -> None:
        await self._client.close()
        await super().close()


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
