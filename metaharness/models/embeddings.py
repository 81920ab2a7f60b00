"""Embeddings calls. They go through the gateway, so they are reserved, retried, priced and cached as any call is.

The vectors stay in the provider's own response. A trace has only that response's hash.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

from metaharness.archive.traces import content_hash
from metaharness.core.config.embedding_models import serves_embeddings
from metaharness.core.records import Json, digest
from metaharness.models.base import ForwardedReply, ForwardingModel, HttpResponse, Message, Request, StreamSink
from metaharness.models.caller import Caller, ProviderResponse
from metaharness.models.calls import CallRecord, PreparedRequest
from metaharness.models.dialects.base import MALFORMED, Body
from metaharness.models.dialects.embeddings import EMBEDDINGS, read_inputs, read_vectors
from metaharness.models.errors import RefusedRequestError, TransientError
from metaharness.models.gateway import Gateway

# A trace shows only the start of a large request, because a program may embed all of its documents in every episode.
_TRACED_INPUTS = 8
_TRACED_CHARACTERS = 2000
_ADDED_TOKENS = 16  # A server may put special tokens, or a short instruction, around each input.
_UNTRACED_KEYS = ("input", "model", "user")  # `user` differs from run to run, and does not affect the vectors.


class EmbeddingRequest(Request):
    """An embeddings request as a trace shows it.

    `input` has the first of its `count` inputs, `input_hash` identifies them all, and `options` has its other fields.
    The temperature is 0 because the same input always gets the same vector, so any two episodes may share a reply.
    """

    messages: list[Message] = []
    max_tokens: int = 1
    temperature: float | None = 0
    input: list[str]
    count: int
    input_hash: str
    options: dict[str, Json] = {}

    @classmethod
    def of(cls, body: Body) -> "EmbeddingRequest":
        """Read a request's body. Raises RefusedRequestError if its input is not usable."""
        try:
            inputs = read_inputs(body.get("input"))
        except ValueError as error:
            raise RefusedRequestError(f"this is not a request of {EMBEDDINGS.title}: {error}") from None
        return cls(
            input=[_shown(item) for item in inputs[:_TRACED_INPUTS]],
            count=len(inputs),
            input_hash=digest(inputs),
            options={key: value for key, value in body.items() if key not in _UNTRACED_KEYS},
        )


@runtime_checkable
class VectorSource(Protocol):
    """A model that has vectors without a server, as a replayed one does."""

    async def embed(self, request: EmbeddingRequest) -> ForwardedReply:
        """Return what a server would. Raises as `Model.complete` does."""


@dataclass(frozen=True)
class Embeddings:
    """A finished embeddings call."""

    record: CallRecord

    @property
    def response(self) -> HttpResponse:
        """The provider's own response."""
        response = self.record.billed.response.http_response
        assert response is not None
        return response

    @property
    def vectors(self) -> list[list[float]]:
        """One vector for each input, in order."""
        return read_vectors(json.loads(self.response.body))

    def event(self) -> dict[str, Json]:
        """Return the call as an event of a trace."""
        event = self.record.event()
        del event["reply"]
        return event | {"kind": "embedding", "vectors": content_hash(self.response.body.encode())}


async def embed(gateway: Gateway, texts: Sequence[str], caller: Caller) -> Embeddings:
    """Embed texts in one request. Raises as `Gateway.call` does."""
    return await send_embeddings(gateway, _body_for(texts), caller)


async def send_embeddings(gateway: Gateway, body: Body, caller: Caller) -> Embeddings:
    """Send a request that is in the API's own form. The `extra_body` of the model's table gives its defaults."""
    record = await gateway.send(_prepare(gateway, body), caller)
    probe_with_embeddings(gateway)  # Whatever its name, this model is now known to embed.
    return Embeddings(record)


def probe_with_embeddings(gateway: Gateway) -> None:
    """Have the gateway test its model with an embeddings request, because an embedding model refuses a chat."""
    gateway.prepare_probe = lambda caller: _prepare(gateway, _body_for(["OK"]))


def _body_for(texts: Sequence[str]) -> Body:
    """Ask for base64, as OpenAI's SDK does. It is a quarter of the size."""
    return {"input": list(texts), "encoding_format": "base64"}


def _prepare(gateway: Gateway, body: Body) -> PreparedRequest:
    config = gateway.config
    request = EmbeddingRequest.of(body)
    body = body | {"model": config.name}
    model = gateway.model
    if isinstance(model, VectorSource):
        post = partial(model.embed, request)
    elif isinstance(model, ForwardingModel) and serves_embeddings(config):
        post = partial(model.forward, EMBEDDINGS, body, {}, StreamSink(None))
    else:
        problem = f'{config.name} has provider = "{config.provider}", which serves no embeddings.'
        raise RefusedRequestError(problem, 'Use provider = "openai", with the `base_url` of any server that does.')

    async def attempt() -> ProviderResponse:
        forwarded = await post()
        if not _has_vectors(forwarded.body, request.count):
            raise TransientError(f"{config.name} did not send one usable vector for each input", billed=True)
        return ProviderResponse(reply=forwarded.reply, http_response=forwarded.unsent)

    worst_cost = gateway.prices.worst(_input_bound(body), 0)
    return PreparedRequest(request, attempt, worst_cost, [EMBEDDINGS.path, request.input_hash, request.options])


def _has_vectors(reply: Body, count: int) -> bool:
    try:
        return len(read_vectors(reply)) == count
    except MALFORMED:
        return False


def _input_bound(body: Body) -> int:
    """Return an upper bound on a request's tokens. A token is at least one byte."""
    sizes = [len(item.encode() if isinstance(item, str) else item) for item in read_inputs(body["input"])]
    return sum(sizes) + _ADDED_TOKENS * len(sizes)


def _shown(item: str | list[int]) -> str:
    if not isinstance(item, str):
        return f"[{len(item):,} tokens]"
    if len(item) > _TRACED_CHARACTERS:
        return f"{item[:_TRACED_CHARACTERS]}[{len(item):,} characters in all]"
    return item
