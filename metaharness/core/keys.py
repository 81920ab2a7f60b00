"""Where a model's key comes from, and how it is kept out of all that is stored or shown."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from metaharness.core.config import Config, ModelConfig
from metaharness.core.errors import UserError
from metaharness.core.files.trees import Tree
from metaharness.core.records import Json

PROVIDERS_URL = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_SHORTEST = 12  # anything shorter is a local server's placeholder, such as EMPTY, and may be an ordinary word


def key_variable(config: ModelConfig) -> str | None:
    """The provider's own key is never sent to another server unless the project file says so."""
    own = PROVIDERS_URL.get(config.provider)
    is_official = own and (config.base_url or own).rstrip("/") == own
    return config.api_key_env or (f"{config.provider.upper()}_API_KEY" if is_official else None)


def _names_a_key(parameter: str) -> bool:
    return parameter.lower().endswith(("key", "token"))


def without_login(url: str) -> str:
    address = urlsplit(url)
    query = "&".join(part for part in address.query.split("&") if not _names_a_key(part.partition("=")[0]))
    return address._replace(netloc=address.netloc.rpartition("@")[2], query=query).geturl()


def _keys_in_address(url: str | None) -> list[str]:
    with suppress(ValueError):
        address = urlsplit(url or "")
        in_query = [value for name, value in parse_qsl(address.query) if _names_a_key(name)]
        return [unquote(address.password or address.username or ""), *in_query]
    return []


def model_keys(models: Iterable[ModelConfig | None]) -> dict[str, str]:
    """Each key, with the name that stands in its place. A server's address can hold one too."""
    found = []
    for model in filter(None, models):
        found.append(os.environ.get(key_variable(model) or "", "").strip())
        found += _keys_in_address(model.base_url)
    return {key: "key" for key in found if len(key) >= _SHORTEST}


def project_keys(config: Config) -> dict[str, str]:
    return model_keys(config.models)


def _holds(value: str, key: str) -> bool:
    """A short key may be an ordinary word, so it counts only as the whole value, or as the login in an address."""
    if not key:
        return False
    plain = unquote(value)
    if len(key) >= _SHORTEST:
        return key in value or key in plain
    return key == value.strip() or f":{key}@" in plain or f"//{key}@" in plain


def key_source(value: str, config: Config) -> str | None:
    """Names where the model's key that `value` holds comes from, or returns None if it holds none.

    The providers' own variables count even if no model uses them.
    """
    variables = [key_variable(model) for model in config.models]
    variables += [f"{provider.upper()}_API_KEY" for provider in PROVIDERS_URL]
    for variable in filter(None, variables):
        if _holds(value, os.environ.get(variable, "").strip()):
            return variable
    for model in config.models:
        if any(_holds(value, key) for key in _keys_in_address(model.base_url)):
            return f"the `base_url` of {model.name}"
    return None


def redact(value: Json, secrets: Mapping[str, str]) -> Json:
    """Only a secret's plain form can be found."""
    if isinstance(value, list):
        return [redact(item, secrets) for item in value]
    if isinstance(value, dict):
        return {redact(key, secrets): redact(item, secrets) for key, item in value.items()}
    for secret, name in secrets.items() if isinstance(value, str) else ():
        value = value.replace(secret, f"[{name}]")
    return value


def refuse_keys(tree: Tree, config: Config, where: object) -> None:
    """A harness's files are archived, shown to proposers and exported."""
    for key in project_keys(config):
        if name := next((name for name, file in tree.items() if key.encode() in file.data), None):
            fix = "Take it out, or leave the file out with `exclude` under [harness]. A harness needs no key."
            raise UserError(f"{name} holds a model's key", fix, where=where)


concealed = redact  # DEPRECATED: use redact
