"""The model seam: one request and reply form for every provider."""

from collections.abc import Awaitable
from typing import Literal, Protocol, Self, runtime_checkable

from pydantic import ConfigDict, Field, model_validator

from metaharness.core.errors import HarnessError, InfrastructureError, UnavailableError
from metaharness.core.records import Json, Record


class ToolCall(Record):
    """`arguments` is the model's raw text where that was not a JSON object."""

    id: str
    name: str
    arguments: dict[str, Json] | str


class Message(Record):
    """Text only: a content block could make the provider fetch a URL on a sandbox's behalf."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _answers_a_call(self) -> Self:
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError('a message has a tool_call_id if, and only if, its role is "tool"')
        return self


class Tool(Record):
    model_config = ConfigDict(extra="ignore")

    name: str
    description: str = ""
    parameters: dict[str, Json] = {"type": "object", "properties": {}}

    @model_validator(mode="before")
    @classmethod
    def _from_either_dialect(cls, value: Json) -> Json:
        if isinstance(value, dict) and "input_schema" in value:
            return {**value, "parameters": value["input_schema"]}
        return value.get("function", value) if isinstance(value, dict) else value


class Request(Record):
    messages: list[Message] = Field(min_length=1)
    system: str | None = None
    tools: list[Tool] = []
    max_tokens: int = Field(ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    stop: list[str] = []

    @property
    def conversation(self) -> list[Message]:
        return [Message(role="system", content=self.system), *self.messages] if self.system else self.messages


class Relayed(Request):
    """A program's own request, as a trace shows it. `options` are its other fields, as it sent them."""

    messages: list[Message]
    dialect: str
    options: dict[str, Json] = {}


class Answer(Record):
    """What a program gets over HTTP or, where a stream has begun, the rest of that."""

    status: int = 200
    type: str = "application/json"
    body: str


class Usage(Record):
    """`input_tokens` includes those read from and written to the provider's cache."""

    input_tokens: int = Field(ge=0)
    output_tokens: int = Field(ge=0)
    cache_read_tokens: int = Field(default=0, ge=0)
    cache_write_tokens: int = Field(default=0, ge=0)


class Reply(Record):
    """`reasoning` is the provider's own form of a reply in which the model thought before it answered.

    `alternatives` are the further samples of a request that asked for several.
    """

    text: str
    tool_calls: list[ToolCall] = []
    stop_reason: Literal["stop", "length", "tool_calls", "refusal"]
    usage: Usage | None
    reasoning: list[Json] = []
    alternatives: list[str] = []


class Thread(Record):
    """What a provider needs to carry one caller's conversation on. It never comes from a sandbox."""

    cache: bool = False
    reasoning: dict[str, list[Json]] = {}  # by the id of the reply's first tool call


class RefusedRequestError(HarnessError):
    """The request itself is at fault, as when the prompt is too long. `answer` is the provider's own.

    A `doubtful` refusal names no fault of the request, so the provider may be refusing every one.
    """

    answer: Answer | None = None
    doubtful = False


class TooSlowError(HarnessError):
    """The provider works, and this request takes it longer than its caller has."""

    def __init__(self) -> None:
        super().__init__("the model needs longer for this request than the time limit allows")


class RejectedError(InfrastructureError):
    """The provider does not take the key, the account or the model's name."""


class TransientError(UnavailableError):
    """Worth another try. `billed` is set where the provider may have done the work."""

    def __init__(
        self, problem: str, *, billed: bool = False, retry_after: float | None = None, overloaded: bool = False
    ) -> None:
        super().__init__(problem)
        self.billed = billed
        self.retry_after = retry_after
        self.overloaded = overloaded


class SilenceError(TransientError):
    """No reply came within the caller's time. It may be a stall, or a long reply that is not streamed."""


class BrokenStreamError(TransientError):
    """A part of the reply has reached the caller, so only the caller can try again."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, billed=True)


class Model(Protocol):
    """`identity` is all that tells this model from another. `slots` is how many calls it serves at once."""

    identity: str
    slots: int

    def input_bound(self, request: Request, thread: Thread) -> int:
        """No fewer tokens than the provider will count for the request."""

    async def complete(self, request: Request, thread: Thread) -> Reply:
        """One attempt. Raises RefusedRequestError, TransientError or RejectedError."""

    async def close(self) -> None: ...


@runtime_checkable
class Queueing(Protocol):
    """A model with a queue of its own, in which a call's time does not count."""

    async def queue(self, request: Request) -> Awaitable[Reply]:
        """Returns when the work starts."""
