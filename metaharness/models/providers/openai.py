"""The `openai` provider: OpenAI, and every server that speaks its Chat Completions or Responses API."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from metaharness.core.config.model import DialectName
from metaharness.core.events import Listener
from metaharness.core.records import Json
from metaharness.core.records.base import is_empty
from metaharness.models.base import ConversationState, ForwardedReply, Model, Reply, Request, StreamSink
from metaharness.models.conversation import EarlierTurn
from metaharness.models.dialects import CHAT, RESPONSES
from metaharness.models.dialects.base import Body, Dialect
from metaharness.models.errors import NoSuchApiError, RefusedRequestError, RejectedError, UnsupportedParameterError
from metaharness.models.providers.http import HttpModel, HttpProvider
from metaharness.models.providers.requests import chat_request, responses_request
from metaharness.models.providers.transport import Transport

_NEWER_LIMIT_KEY = "max_completion_tokens"


class OpenAIProvider(HttpProvider):
    """The settings and capabilities of provider = "openai"."""

    official_url: ClassVar[str] = "https://api.openai.com/v1"
    default_key_variable: ClassVar[str | None] = "OPENAI_API_KEY"
    native_dialects: ClassVar[tuple[DialectName, ...]] = ("chat", "responses")

    api: Literal["chat", "responses"] | None = Field(default=None, exclude_if=is_empty)

    @property
    def reply_settings(self) -> dict[str, Json]:
        return super().reply_settings | self.model_dump(include={"api"})

    async def open(self, project: Path, emit: Listener) -> Model:
        from metaharness.models.providers.endpoint import Endpoint

        return OpenAIModel(self, Endpoint(self.url, _headers_for(self), self.label))


class OpenAIModel(HttpModel):
    """A model behind OpenAI's API.

    Unless the table's `api` decides, our own calls use Chat Completions until the server asks for Responses. Calls do
    not go through the SDK, which spends as long on a call as all the rest of an episode takes.
    """

    def __init__(self, config: HttpProvider, transport: Transport) -> None:
        super().__init__(config, transport)
        self._stated_api = config.api if isinstance(config, OpenAIProvider) else None
        # Only Responses keeps a model's reasoning from one tool call to the next, so OpenAI's own server gets tools
        # there from the start. The keys say whether a request has tools.
        self._uses_responses = {False: False, True: config.is_official}
        # OpenAI's reasoning models refuse the older key. Other servers may silently ignore the newer one, which would
        # let a reply outgrow its reservation.
        self._limit_key = _NEWER_LIMIT_KEY if config.is_official else CHAT.limit_key

    async def complete(self, request: Request, conversation: ConversationState) -> Reply:
        has_tools = bool(request.tools)
        earlier_turns = conversation.earlier_turns(self.identity, request)
        if self._stated_api == "responses" or (self._stated_api is None and self._uses_responses[has_tools]):
            return await self._complete_with_responses(request, earlier_turns)
        breakpoints = self._breakpoints(request, conversation) if self._config.is_claude else {}
        body = chat_request(request, earlier_turns, breakpoints, signs_history=self._config.is_claude)
        try:
            return await self._ask(CHAT, body)
        except (RefusedRequestError, RejectedError) as error:
            if self._stated_api or "v1/responses" not in error.problem:
                raise
        self._uses_responses[has_tools] = True
        return await self._complete_with_responses(request, earlier_turns)

    async def _complete_with_responses(self, request: Request, earlier_turns: list[EarlierTurn]) -> Reply:
        if request.stop:
            raise UnsupportedParameterError(f"{RESPONSES.title} has no stop sequences", {"stop"})
        try:
            return await self._ask(RESPONSES, responses_request(request, earlier_turns))
        except NoSuchApiError as error:  # The table chose this API, so the harness is not at fault.
            fix = 'Set api = "chat" in the model\'s table, or check its `name` and `base_url`.'
            raise RejectedError(error.problem, fix) from None

    async def _send(self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: StreamSink) -> ForwardedReply:
        """If the server refuses the older key for the limit, use the newer one from then on."""
        if dialect is not CHAT:
            return await super()._send(dialect, body, headers, sink)
        if self._limit_key == CHAT.limit_key:
            try:
                return await super()._send(dialect, body, headers, sink)
            except UnsupportedParameterError as refusal:
                if CHAT.limit_key not in refusal.words:
                    raise
            self._limit_key = _NEWER_LIMIT_KEY
        renamed = {_NEWER_LIMIT_KEY if key == CHAT.limit_key else key: value for key, value in body.items()}
        return await super()._send(dialect, renamed, headers, sink)


def _headers_for(config: HttpProvider) -> Mapping[str, object]:
    """Return the headers for every request. Only OpenAI's own server gets the account's headers from the SDK."""
    key = config.read_key()
    if not config.is_official:
        return {"authorization": f"Bearer {key}", "content-type": "application/json"}
    import openai

    with openai.OpenAI(api_key=key, base_url=config.url) as sdk:
        return {**sdk.default_headers, **sdk.auth_headers}
