"""What the providers `azure`, `bedrock` and `vertex` share: a key or the cloud's own login, and the choice of API."""

import asyncio
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from metaharness.core.config.model import DialectName
from metaharness.core.errors import UserError
from metaharness.core.events import Listener
from metaharness.core.resources import without_variables
from metaharness.models.base import Model
from metaharness.models.providers.anthropic import AnthropicModel
from metaharness.models.providers.openai import OpenAIModel, OpenAIProvider

if TYPE_CHECKING:
    import httpx2

    from metaharness.models.providers.sdk_transport import SdkClient


T = TypeVar("T")


def _check_region(region: str) -> str:
    """A region becomes a part of the host's name, so it must not be able to name another host."""
    if not re.fullmatch(r"[a-z][a-z0-9-]*", region):
        raise ValueError("is not a region's code, such as us-east-1 on AWS or us-east5 on Google Cloud")
    return region


Region = Annotated[str, AfterValidator(_check_region)]


class CloudProvider(OpenAIProvider):
    """The base class of providers that are reached through an official SDK, with a key or else the cloud's own login.

    Claude is spoken to in the Messages API, and every other model in OpenAI's. `base_url` is another address of the
    same cloud, such as a private endpoint, so it gets the key or the login too.
    """

    cloud: ClassVar[str]
    """The cloud's name in messages."""

    how_to_log_in: ClassVar[str]
    """A sentence that says how to get a login, and which command shows what is wrong with one."""

    permission: ClassVar[str]
    """What a login needs in order to call a model."""

    login_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that hold a login's secrets."""

    login_file_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that name a file which holds a login's secrets."""

    deployment: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _check_cloud_settings(self) -> Self:
        if self.api and self.api not in self.served_dialects:
            raise ValueError(f'api = "{self.api}" does not apply to {self.name} on {self.cloud}; remove it')
        address = urlsplit(self.base_url or "")
        if "@" in address.netloc or address.query or address.fragment:
            raise ValueError(f'`base_url` cannot have a login or a query with provider = "{self.provider}"')
        return self

    @abstractmethod
    async def make_client(self, http_client: "httpx2.AsyncClient", key: str | None) -> "SdkClient":
        """Return the SDK's client. Without a key, get the cloud's login through `log_in` first."""

    @property
    def cloud_name(self) -> str:
        """The name under which the cloud serves the model."""
        return self.deployment or self.name

    @property
    def speaks_messages(self) -> bool:
        """Whether the model is reached through Anthropic's SDK."""
        return "messages" in self.native_dialects and self.is_claude

    @property
    def served_dialects(self) -> tuple[DialectName, ...]:
        if self.speaks_messages:
            return ("messages",)
        return tuple(dialect for dialect in self.native_dialects if dialect != "messages")

    @property
    def is_official(self) -> bool:
        """A cloud's copy of OpenAI's API is not taken to have all that OpenAI's own server has."""
        return False

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or self.default_key_variable

    @property
    def identity(self) -> str:
        deployment = f" as {self.deployment}" if self.deployment else ""
        return f"{self.provider} {self.name}{deployment} at {self.url}"

    @property
    def login_secrets(self) -> dict[str, str]:
        secrets = {variable: os.environ.get(variable, "") for variable in self.login_variables}
        for variable in self.login_file_variables:
            with suppress(OSError, ValueError):  # The login reports a file that cannot be read.
                secrets[variable] = Path(os.environ.get(variable, "")).read_text()
        return {variable: secret.strip() for variable, secret in secrets.items() if secret.strip()}

    @property
    def login_fix(self) -> str:
        if self._uses_key:
            return f"Check the key in {self.key_variable}, then run the same command again."
        return f"{self.how_to_log_in} The login needs {self.permission}."

    def explain_failed_login(self, error: BaseException) -> tuple[str, str]:
        """Return the problem and the fix. Neither has the error's own text, which may quote a secret."""
        causes = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        # Azure's library keeps only the text of a cause, so these faults cannot be told by their class.
        text = " ".join(map(str, causes))
        problem = f"the model {self.name} needs a login to {self.cloud}"
        if "CERTIFICATE_VERIFY_FAILED" in text:
            fix = "Set REQUESTS_CA_BUNDLE and SSL_CERT_FILE to a PEM file with your organisation's root certificate."
            return f"{problem}, and the certificate of its login server is not accepted", fix
        if "connect to proxy" in text:
            fix = "Check HTTPS_PROXY, or add the login server to NO_PROXY to connect directly."
            return f"{problem}, and its login server cannot be reached through the proxy", fix
        return f"{problem}, and none works ({type(causes[-1]).__name__})", self.how_to_log_in

    async def open(self, project: Path, emit: Listener) -> Model:
        from metaharness.models.providers.sdk_transport import SdkTransport, http_client_for

        key = self.read_key() if self._uses_key else None
        async with AsyncExitStack() as on_failure:
            http_client = http_client_for(self)
            on_failure.push_async_callback(http_client.aclose)
            transport = SdkTransport(self, await self.make_client(http_client, key))
            model = AnthropicModel(self, transport) if self.speaks_messages else OpenAIModel(self, transport)
            on_failure.pop_all()
        return model

    async def log_in(self, get_login: Callable[[], T]) -> T:
        """Get the cloud's login in a thread, so that a missing one stops a command before anything is spent."""
        try:
            return await asyncio.to_thread(get_login)
        except ImportError:
            problem = f"the model {self.name} is on {self.cloud}, and the packages for that are not installed"
            fix = f"Install the extra `{self.provider}`. In a checkout of metaharness: pip install '.[{self.provider}]'"
            raise UserError(problem, fix) from None
        except Exception as error:  # noqa: BLE001 - each source of logins has errors of its own
            raise UserError(*self.explain_failed_login(error)) from None

    @property
    def _uses_key(self) -> bool:
        """Whether the table names a key, or the provider's usual variable holds one."""
        return bool(self.api_key_env or os.environ.get(self.default_key_variable or "", "").strip())


@contextmanager
def without_sdk_variables() -> Iterator[None]:
    """Hide the account ids and headers that the SDKs take from the environment. They are not meant for a cloud."""
    with without_variables("OPENAI_"), without_variables("ANTHROPIC_"):
        yield
