"""What a sandboxed program may ask of a provider. Whatever the provider runs or fetches is outside the sandbox."""

from collections.abc import Collection, Iterator, Mapping

from metaharness.core.records import Json
from metaharness.models.base import RefusedRequestError
from metaharness.models.dialects.base import Body

# Tools are told by the start of their type, as providers add a date to it. A type in neither table is refused.
_PROGRAMS_OWN = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "browser_toolset"),
    *("bash_", "text_editor_", "memory_", "tool_search"),
)
_PROVIDERS_OWN = {
    "web_search": "web_search",
    "web_fetch": "web_search",
    "code_execution": "code_execution",
    "code_interpreter": "code_execution",
    "programmatic_tool_calling": "code_execution",
    "shell": "code_execution",
    "mcp": "remote_mcp",
}
_SWITCHES = {
    "web_search_options": "web_search",
    "search_parameters": "web_search",
    "enable_search": "web_search",
    "plugins": "web_search",
    "container": "code_execution",
    "mcp_servers": "remote_mcp",
}
# These would carry content past the trace and the reservation, or from one episode to another.
_HELD_BY_PROVIDER = ("background", "conversation", "prompt")
_REFERENCES = ("previous_response_id", "previous_message_id", "file_id")
_ADDRESSES = ("url", "image_url", "file_url", "audio_url", "video_url")
# Each picks another model, a dearer tariff, or a longer reply than was reserved.
_DROPPED = (
    *("fallbacks", "models", "route", "provider", "api_base", "base_url", "api_key"),
    *("service_tier", "speed", "billing_policy"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "n_cmpl", "best_of"),
)
# What lies under these is the program's own data or schema, and means nothing to the provider.
_OPAQUE = ("parameters", "input_schema", "output_schema", "schema", "metadata", "arguments", "action", "input_examples")
_MEDIA_TOKENS = 5000  # a small file can be a large picture
_PROVIDER_TOOL_TOKENS = 100_000  # a guess: what such a tool adds to the prompt has no bound


def _objects(value: Json) -> Iterator[Body]:
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)
    elif isinstance(value, dict):
        yield value
        is_call = str(value.get("type")).endswith("tool_use")
        for name, item in value.items():
            if name not in _OPAQUE and not (is_call and name == "input"):
                yield from _objects(item)


def _tool_types(part: Body) -> Iterator[str]:
    """Tools can be declared in mid-conversation too."""
    declared = part["tools"] if isinstance(part.get("tools"), list) else []
    added = [part.get("tool"), part.get("definition")] if "tool_" in str(part.get("type")) else []
    for tool in (*declared, *added):
        if not isinstance(tool, dict):
            continue
        kind = str(tool.get("type") or "custom")
        local = kind == "shell" and (tool.get("environment") or {}).get("type", "local") == "local"
        if not (local or kind.startswith(_PROGRAMS_OWN) or kind.endswith(("_reference", "_definition"))):
            yield kind


def _outside_work(body: Body) -> Iterator[tuple[str, str | None]]:
    """What the provider would do itself, and the permission that this needs, if there is one."""
    yield from ((f"`{key}`", need) for key, need in _SWITCHES.items() if body.get(key) not in (None, False, []))
    for part in _objects(body):
        for kind in _tool_types(part):
            yield f"the tool `{kind}`", next((n for start, n in _PROVIDERS_OWN.items() if kind.startswith(start)), None)
        remote = any(isinstance(part.get(key), str) and not part[key].startswith("data:") for key in _ADDRESSES)
        if remote and "citation" not in str(part.get("type")):
            yield "fetching a URL", "web_search"


def vet(body: Body, allowed: Collection[str], remembered: Mapping[str, int], section: str) -> int:
    """Refuse what reaches past the sandbox. Returns the input tokens that the request's bytes do not cover.

    `remembered` has the ids of this caller's own replies, which the provider may hold, with their tokens.
    """
    extra = 0
    for what, need in _outside_work(body):
        if need not in allowed:
            fix = f'To permit it, add allow = ["{need}"] under [{section}].' if need else "Use a function tool."
            raise RefusedRequestError(f"{what} runs at the provider, outside the sandbox, and is refused.", fix)
        extra = _PROVIDER_TOOL_TOKENS
    if held := next((key for key in _HELD_BY_PROVIDER if body.get(key)), None):
        raise RefusedRequestError(f"`{held}` keeps state at the provider, and is refused.", "Send the messages.")
    for part in _objects(body):
        is_reference = part.get("type") == "item_reference" or (set(part) <= {"id", "type"} and not part.get("type"))
        for key in (*_REFERENCES, *(["id"] if is_reference else [])):
            if part.get(key) and str(part[key]) not in remembered:
                raise RefusedRequestError(f"`{key}` names nothing that this episode made.", "Send the content itself.")
            extra += remembered.get(str(part.get(key)), 0)
        extra += _MEDIA_TOKENS * (part.get("type") in ("image", "image_url", "input_image", "document", "input_file"))
    return extra


def pinned(body: Body, model: str) -> Body:
    """The request for this model at its ordinary price, with no limit on the reply yet. `body` is used up."""
    for part in _objects(body):
        for key in ("cache_control", "prompt_cache_options"):
            if isinstance(part.get(key), dict):
                part[key].pop("ttl", None)  # a longer life in the cache costs more
    return {key: value for key, value in body.items() if key not in _DROPPED} | {"model": model}
