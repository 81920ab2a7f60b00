"""The `openai` provider: OpenAI, and every server that speaks its Chat Completions API."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from metaharness.core.config.model import DialectName
from metaharness.core.errors import MetaharnessError
from metaharness.core.events import Listener
from metaharness.models.base import (
    ConversationState,
    ForwardedReply,
    Message,
    Model,
    Reply,
    Request,
    StreamSink,
    TransientError,
)
from metaharness.models.dialects import CHAT
from metaharness.models.dialects.base import Body, Dialect
from metaharness.models.dialects.chat import write_tool_call
from metaharness.models.providers.http import HttpModel, HttpProvider
from metaharness.models.providers.transport import Transport


class OpenAIProvider(HttpProvider):
    """The settings and capabilities of provider = "openai"."""

    official_url: ClassVar[str] = "https://api.openai.com/v1"
    default_key_variable: ClassVar[str | None] = "OPENAI_API_KEY"
    native_dialects: ClassVar[tuple[DialectName, ...]] = ("chat", "responses")

    async def open(self, project: Path, emit: Listener) -> Model:
        from metaharness.models.providers.endpoint import Endpoint

        return OpenAIModel(self, Endpoint(self.url, _headers_for(self), self.label))


class OpenAIModel(HttpModel):
    """A model behind OpenAI's API.

    Calls do not go through the SDK, which spends as long on a call as all the rest of an episode takes.
    """

    def __init__(self, config: HttpProvider, transport: Transport) -> None:
        super().__init__(config, transport)
        # OpenAI's reasoning models refuse the older key. Other servers may silently ignore the newer one, which would
        # let a reply outgrow its reservation.
        self._limit_key = "max_completion_tokens" if config.is_official else "max_tokens"

    async def complete(self, request: Request, conversation: ConversationState) -> Reply:
        body = _write_request(request, conversation, self._config.name)
        forwarded = await self.forward(CHAT, body, {}, StreamSink(None))
        return forwarded.reply

    async def forward(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: StreamSink
    ) -> ForwardedReply:
        if dialect is CHAT:
            body = {self._limit_key if key == CHAT.limit_key else key: value for key, value in body.items()}
        return await super().forward(dialect, body, headers, sink)

    def _status_error(self, status: int, body: str, headers: Mapping[str, str]) -> MetaharnessError:
        """If the server refuses the older key for the limit, switch to the newer one and have the call retried."""
        if "unsupported_parameter" in body and re.search(r'"param":\s*"max_tokens"', body):
            self._limit_key = "max_completion_tokens"
            return TransientError(f"{self._config.name} does not take max_tokens", retry_after=0)
        return super()._status_error(status, body, headers)


def _headers_for(config: HttpProvider) -> Mapping[str, object]:
    """Return the headers for every request. Only OpenAI's own server gets the account's headers from the SDK."""
    key = config.read_key()
    if not config.is_official:
        return {"authorization": f"Bearer {key}", "content-type": "application/json"}
    import openai

    with openai.OpenAI(api_key=key, base_url=config.url) as sdk:
        return {**sdk.default_headers, **sdk.auth_headers}


def _write_request(request: Request, conversation: ConversationState, model: str) -> Body:
    """Return a Chat Completions body. It has no field for prompt caching, which these servers do unasked."""
    body: Body = {"messages": [_write_message(message, conversation) for message in request.all_messages]}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.stop:
        body["stop"] = request.stop
    body["model"] = model
    body[CHAT.limit_key] = request.max_tokens
    return body


def _write_message(message: Message, conversation: ConversationState) -> Body:
    written = message.model_dump(include={"role", "content", "tool_call_id"}, exclude_none=True)
    if message.tool_calls:
        written["content"] = message.content or None
        written["tool_calls"] = [write_tool_call(call) for call in message.tool_calls]
    for reasoning_fields in conversation.reasoning_for(message):
        written |= reasoning_fields
    return written
