"""The `azure` provider: Azure OpenAI, with a key or a Microsoft Entra ID login."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import Field, model_validator

from metaharness.models.providers.cloud import CloudProvider, without_sdk_variables

if TYPE_CHECKING:
    import httpx2

    from metaharness.models.providers.sdk_transport import SdkClient

_SCOPE = "https://cognitiveservices.azure.com/.default"

# Without a handler, Python would print the library's warnings, which quote the login server's whole answer.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


class AzureProvider(CloudProvider):
    """The settings and capabilities of provider = "azure". Without an `api_version` it uses the v1 API."""

    cloud: ClassVar[str] = "Azure"
    how_to_log_in: ClassVar[str] = (
        "Export AZURE_OPENAI_API_KEY, or run `az login`. `az account get-access-token` shows what is wrong."
    )
    permission: ClassVar[str] = "the role Cognitive Services OpenAI User"
    default_key_variable: ClassVar[str | None] = "AZURE_OPENAI_API_KEY"
    login_variables: ClassVar[tuple[str, ...]] = ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD")
    login_file_variables: ClassVar[tuple[str, ...]] = ("AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE")

    api_version: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if not self.base_url:
            raise ValueError("needs `base_url`, the resource's endpoint, such as https://NAME.openai.azure.com")
        return self

    @property
    def url(self) -> str:
        """The resource's endpoint. Azure's portal shows it both with and without the API's path."""
        return (self.base_url or "").rstrip("/").removesuffix("/v1").removesuffix("/openai")

    @property
    def is_official(self) -> bool:
        """The v1 API has all of OpenAI's own. A dated version may lack Responses, or newer parameters."""
        return self.api_version is None

    @property
    def identity(self) -> str:
        version = f" with API {self.api_version}" if self.api_version else ""
        return super().identity + version

    @property
    def name_fix(self) -> str:
        return "Check `base_url`, and that `deployment` (or else `name`) is the name of a deployment there."

    async def make_client(self, http_client: "httpx2.AsyncClient", key: str | None) -> "SdkClient":
        import openai

        get_token = None if key else partial(asyncio.to_thread, await self.log_in(_token_provider))
        with without_sdk_variables():
            if self.api_version is None:
                return openai.AsyncOpenAI(
                    base_url=f"{self.url}/openai/v1", api_key=key or get_token, http_client=http_client
                )
            return openai.AsyncAzureOpenAI(
                azure_endpoint=self.url,
                api_version=self.api_version,
                api_key=key,
                azure_ad_token_provider=get_token,
                http_client=http_client,
            )


def _token_provider() -> Callable[[], str]:
    """Return a function that has given a token, and renews it when that is due."""
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    get_token = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
    get_token()
    return get_token
