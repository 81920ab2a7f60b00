"""The `vertex` provider: Google Cloud's Vertex AI, with Application Default Credentials or an access token."""

import re
from typing import TYPE_CHECKING, ClassVar

from pydantic import field_validator

from metaharness.core.config.model import DialectName
from metaharness.models.providers.cloud import CloudProvider, Region, without_sdk_variables

if TYPE_CHECKING:
    import httpx2
    from google.auth.credentials import Credentials

    from metaharness.models.providers.sdk_transport import SdkClient

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_MULTI_REGIONS = ("us", "eu")


class VertexProvider(CloudProvider):
    """The settings and capabilities of provider = "vertex". `api_key_env` names an access token."""

    cloud: ClassVar[str] = "Google Cloud"
    how_to_log_in: ClassVar[str] = (
        "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS. "
        "`gcloud auth application-default print-access-token` shows what is wrong."
    )
    permission: ClassVar[str] = "the role roles/aiplatform.user in `project`, which must have the Vertex AI API enabled"
    default_key_variable: ClassVar[str | None] = None
    login_file_variables: ClassVar[tuple[str, ...]] = ("GOOGLE_APPLICATION_CREDENTIALS",)
    native_dialects: ClassVar[tuple[DialectName, ...]] = ("messages", "chat")
    cache_write_factor: ClassVar[float] = 1.25

    region: Region
    project: str

    @field_validator("project")
    @classmethod
    def _check_project(cls, project: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", project):
            raise ValueError("is not a Google Cloud project's id, such as acme-evals-123")
        return project

    @property
    def url(self) -> str:
        if self.base_url:
            return self.base_url.rstrip("/").removesuffix("/v1")
        if self.region == "global":
            return "https://aiplatform.googleapis.com"
        if self.region in _MULTI_REGIONS:
            return f"https://aiplatform.{self.region}.rep.googleapis.com"
        return f"https://{self.region}-aiplatform.googleapis.com"

    @property
    def identity(self) -> str:
        """The project only says who pays, so it is not a part of this."""
        return f"{super().identity} in {self.region}"

    @property
    def cloud_name(self) -> str:
        """In Chat Completions, a model's name starts with its publisher."""
        name = super().cloud_name
        return name if self.speaks_messages or "/" in name else f"google/{name}"

    @property
    def price_table_id(self) -> str:
        return "google"

    @property
    def price_table_name(self) -> str:
        return self.name.removeprefix("google/")

    @property
    def name_fix(self) -> str:
        return "Check `name`, that `region` offers the model, and that it is enabled in the Model Garden of `project`."

    async def make_client(self, http_client: "httpx2.AsyncClient", key: str | None) -> "SdkClient":
        credentials = None if key else await self.log_in(_default_credentials)
        with without_sdk_variables():
            if self.speaks_messages:
                import anthropic

                return anthropic.AsyncAnthropicVertex(
                    region=self.region,
                    project_id=self.project,
                    base_url=f"{self.url}/v1",
                    access_token=key,
                    credentials=credentials,
                    http_client=http_client,
                    open_telemetry=False,
                )
            import openai
            from openai.providers import vertex

            provider = vertex(
                base_url=f"{self.url}/v1/projects/{self.project}/locations/{self.region}/endpoints/openapi",
                token_provider=(lambda: key) if key else None,
                credentials=credentials,
            )
            return openai.AsyncOpenAI(provider=provider, http_client=http_client)


def _default_credentials() -> "Credentials":
    """Return the Application Default Credentials, with a fresh token."""
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(scopes=[_SCOPE])
    credentials.refresh(Request())  # type: ignore[no-untyped-call]
    return credentials
