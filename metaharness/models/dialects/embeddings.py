"""OpenAI's Embeddings API, which most other servers speak too. It has no conversation and no streams."""

import base64
import math
import struct
from typing import NoReturn

from metaharness.core.records import Json
from metaharness.models.base import Reply, Usage
from metaharness.models.dialects.base import Body, Dialect

_FLOAT_BYTES = 4


class EmbeddingsDialect(Dialect):
    """A reply is read for its token count alone. `read_vectors` reads the rest."""

    name = "embeddings"  # type: ignore[assignment]
    title = "OpenAI Embeddings"
    path = "/embeddings"
    base_url_variable = "OPENAI_BASE_URL"
    limit_key = ""  # A reply has no tokens to limit.
    content_keys = ("input",)

    def read_reply(self, body: Body) -> Reply:
        if not all(item["embedding"] for item in body["data"]):
            raise ValueError("a vector is empty")
        counts = body.get("usage") or {}
        tokens = counts.get("prompt_tokens") or counts.get("total_tokens")
        usage = Usage(input_tokens=tokens, output_tokens=0, usd=counts.get("cost")) if tokens else None
        return Reply(text="", stop_reason="stop", usage=usage)

    def _not_in_this_api(self, *_: object, **__: object) -> NoReturn:
        raise ValueError("embeddings have no conversation and no streams")

    read_conversation = stage_of = join_stream = write_reply = write_stream = _not_in_this_api


EMBEDDINGS = EmbeddingsDialect()


def read_inputs(value: Json) -> list[str | list[int]]:
    """Return a request's inputs, each a text or a list of tokens. Raises ValueError if there is anything else."""
    inputs = [value] if isinstance(value, str) or _is_tokens(value) else value
    if not isinstance(inputs, list) or not inputs:
        raise ValueError("there is no input")
    if not all(isinstance(item, str) or _is_tokens(item) for item in inputs):
        raise ValueError("an input is neither a text nor a list of tokens")
    return inputs


def _is_tokens(value: Json) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(token, int) for token in value)


def read_vectors(body: Body) -> list[list[float]]:
    """Return a reply's vectors in the order of the inputs. A server may send numbers although base64 was asked for."""
    items = sorted(body["data"], key=lambda item: item.get("index") or 0)
    return [_read_vector(item["embedding"]) for item in items]


def _read_vector(value: Json) -> list[float]:
    if isinstance(value, str):
        data = base64.b64decode(value)
        if len(data) % _FLOAT_BYTES:
            raise ValueError("a vector is not made of 32-bit numbers")
        value = struct.unpack(f"<{len(data) // _FLOAT_BYTES}f", data)
    if not all(map(math.isfinite, value)):
        raise ValueError("a vector holds a number that is not finite")
    return list(value)
