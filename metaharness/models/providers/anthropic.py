"""The `anthropic` provider: Anthropic's Messages API."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar

from metaharness.core.config.model import DialectName
from metaharness.core.events import Listener
from metaharness.core.resources import without_variables
from metaharness.models.base import ConversationState, Model, Reply, Request
from metaharness.models.dialects import MESSAGES
from metaharness.models.errors import UnsupportedParameterError
from metaharness.models.providers.http import HttpModel, HttpProvider
from metaharness.models.providers.requests import messages_request

_LEAST_THINKING = "between_tools"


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

    _can_disable_thinking = True

    async def complete(self, request: Request, conversation: ConversationState) -> Reply:
        """Some models cannot stop thinking altogether. They offer to think only between tool calls instead."""
        earlier_turns = conversation.earlier_turns(self.identity, request)
        body = messages_request(request, earlier_turns, self._breakpoints(request, conversation))
        if request.reasoning_effort != "none":
            return await self._ask(MESSAGES, body)
        if self._can_disable_thinking:
            try:
                return await self._ask(MESSAGES, body)
            except UnsupportedParameterError as refusal:
                if _LEAST_THINKING not in refusal.words:
                    raise
            self._can_disable_thinking = False
        return await self._ask(MESSAGES, body | {"thinking": {"type": _LEAST_THINKING}})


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
