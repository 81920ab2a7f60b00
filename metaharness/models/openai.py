"""OpenAI's Chat Completions, and every server that speaks it."""

import re
from collections.abc import Mapping

from metaharness.core.config import ModelConfig
from metaharness.core.errors import MetaharnessError
from metaharness.core.records import Json, as_text
from metaharness.models.base import Answer, Message, Reply, Request, Thread, TransientError
from metaharness.models.dialects import CHAT
from metaharness.models.dialects.base import Body, Dialect
from metaharness.models.endpoint import Endpoint
from metaharness.models.hosted import HostedModel
from metaharness.models.streams import Sink


class OpenAIModel(HostedModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        headers: Mapping[str, object] = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        if self.official:
            import openai

            with openai.OpenAI(api_key=self.key, base_url=self.url) as sdk:  # it knows the account's own headers
                headers = {**sdk.default_headers, **sdk.auth_headers}
        self.endpoint = Endpoint(self.url, headers, self.slots)
        # OpenAI's reasoning models refuse the older name. Other servers may ignore the newer one in
        # silence, which would let a reply outgrow its reservation.
        self._limit_name = "max_completion_tokens" if self.official else "max_tokens"

    async def complete(self, request: Request, thread: Thread) -> Reply:
        """Not sent through the SDK, which takes as long over a call as all the rest of an episode does."""
        body = _body(request, thread) | {"model": self.config.name, CHAT.limit: request.max_tokens}
        return (await self.forward(CHAT, body, {}, Sink(None)))[1]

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
