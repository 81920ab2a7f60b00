"""The keys that every provider takes, under [model] and in each other table that names a model."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    ValidationError,
    model_validator,
)

from metaharness.core import registry
from metaharness.core.config.section import (
    Count,
    Dollars,
    KindSection,
    Options,
    Seconds,
    Section,
    _is_plugin,
    one_of,
)


def _is_url(text: str) -> bool:
    try:
        return HttpUrl(text).host is not None and not re.search(r"\s", text) and "://" in text
    except ValidationError:
        return False


class Price(Section):
    """USD per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(KindSection):
    seam: ClassVar[registry.Seam] = "model"
    kind_key: ClassVar[str] = "provider"

    provider: Annotated[str, one_of("model")]
    name: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    max_tokens: Count = Field(default=16_000, ge=1)
    retries: int = Field(default=6, ge=0, le=20)
    timeout: Seconds = 600.0
    allow: list[Literal["web_search", "code_execution", "remote_mcp"]] = []
    options: Options = {}

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if _is_plugin("model", self.provider, self.options) and self.allow:
            raise ValueError("a plug-in's model has no tools of the provider's to `allow`; remove it")
        if self.provider == "local" and (self.base_url or self.api_key_env):
            raise ValueError('a local model has no server or key; for a server use provider = "openai"')
        if self.base_url and not _is_url(self.base_url):
            raise ValueError("`base_url` is not an address such as http://127.0.0.1:8080/v1")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise ValueError("`api_key_env` is the name of an environment variable, not the key itself")
        return self
