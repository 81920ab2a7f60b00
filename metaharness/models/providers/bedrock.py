"""The `bedrock` provider: Amazon Bedrock's runtime endpoint, with a Bedrock API key or an AWS login."""

from typing import TYPE_CHECKING, ClassVar

from metaharness.core.config.model import DialectName
from metaharness.core.errors import UserError
from metaharness.core.resources import without_variables
from metaharness.models.providers.cloud import CloudProvider, Region, without_sdk_variables

if TYPE_CHECKING:
    import httpx2
    from anthropic import APIRequest, AsyncAPIResponse, AsyncCallNext

    from metaharness.models.providers.sdk_transport import SdkClient

_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"


class BedrockProvider(CloudProvider):
    """The settings and capabilities of provider = "bedrock"."""

    cloud: ClassVar[str] = "AWS"
    how_to_log_in: ClassVar[str] = (
        f"Export {_KEY_VARIABLE}, or set AWS_PROFILE and run `aws sso login` or `aws configure`. "
        "`aws sts get-caller-identity` shows what is wrong."
    )
    permission: ClassVar[str] = "bedrock:InvokeModel and bedrock:InvokeModelWithResponseStream for this model"
    default_key_variable: ClassVar[str | None] = _KEY_VARIABLE
    login_variables: ClassVar[tuple[str, ...]] = (
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    )
    login_file_variables: ClassVar[tuple[str, ...]] = ("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE")
    native_dialects: ClassVar[tuple[DialectName, ...]] = ("messages", "chat", "responses")
    cache_write_factor: ClassVar[float] = 1.25

    region: Region

    @property
    def url(self) -> str:
        return (self.base_url or f"https://bedrock-runtime.{self.region}.amazonaws.com").rstrip("/")

    @property
    def identity(self) -> str:
        return f"{super().identity} in {self.region}"

    @property
    def price_table_id(self) -> str:
        return "aws"

    @property
    def name_fix(self) -> str:
        return "Check that `name` is the id of a model or an inference profile that `region` offers."

    async def make_client(self, http_client: "httpx2.AsyncClient", key: str | None) -> "SdkClient":
        await self.log_in(lambda: _check_login(self.region, key))
        with without_sdk_variables(), without_variables(_KEY_VARIABLE):
            if self.speaks_messages:
                return self._anthropic_client(http_client, key)
            return self._openai_client(http_client, key)

    def _anthropic_client(self, http_client: "httpx2.AsyncClient", key: str | None) -> "SdkClient":
        import anthropic

        return anthropic.AsyncAnthropicBedrock(
            aws_region=self.region,
            base_url=self.url,
            api_key=key,
            http_client=http_client,
            middleware=[_pass_on],
            open_telemetry=False,
        )

    def _openai_client(self, http_client: "httpx2.AsyncClient", key: str | None) -> "SdkClient":
        import openai
        from openai.providers import bedrock

        try:
            provider = bedrock(endpoint="runtime", region=self.region, base_url=f"{self.url}/openai/v1", api_key=key)
        except openai.OpenAIError as error:
            fix = "Check `region`, and that any `base_url` is the runtime endpoint in that region."
            raise UserError(f"the model {self.name} cannot be opened: {error}", fix) from None
        return openai.AsyncOpenAI(provider=provider, http_client=http_client)


def _check_login(region: str, key: str | None) -> None:
    """Raise if there is neither a key nor a login. Streams need boto3 even with a key."""
    import boto3
    from botocore.exceptions import NoCredentialsError

    if key:
        return
    credentials = boto3.Session(region_name=region).get_credentials()
    if credentials is None:
        raise NoCredentialsError
    credentials.get_frozen_credentials()


async def _pass_on(request: "APIRequest", call_next: "AsyncCallNext") -> "AsyncAPIResponse[object]":
    """Do nothing. For a client that has any middleware, the SDK turns AWS's event stream into server-sent events."""
    return await call_next(request)
