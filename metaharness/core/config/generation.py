"""The settings that shape a model's reply, in a form that is the same for every provider."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, field_validator

from metaharness.core.config.section import Count
from metaharness.core.names import Json
from metaharness.core.records.base import is_empty

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# The trace and the reservation are made from these fields of a request, so `extra_body` may not set them.
_OWN_FIELDS = {"model", "messages", "input", "system", "instructions", "tools", "stream", "n", "best_of"}
_LIMIT_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "n_cmpl"}


class GenerationSettings(BaseModel):
    """A model's table gives these as defaults, and a request may give its own. Each dialect has its way to write them.

    A setting that is not given is left out of a dump, so that it changes no hash and no stored record.
    """

    reasoning_effort: Annotated[ReasoningEffort | None, Field(exclude_if=is_empty)] = None
    """How hard the model should think. "none" turns thinking off."""

    reasoning_tokens: Annotated[Count | None, Field(ge=1, exclude_if=is_empty)] = None
    """How many tokens the model may think for."""

    response_schema: Annotated[dict[str, JsonValue] | None, Field(exclude_if=is_empty)] = None
    """A JSON Schema that the reply's text must follow."""

    tool_choice: Annotated[str | None, Field(exclude_if=is_empty)] = None
    """One of "auto", "none" and "required", or the name of the tool to call. It applies only beside tools."""

    extra_body: Annotated[dict[str, JsonValue], Field(exclude_if=is_empty)] = {}
    """Further fields of the request, in the provider's own form."""

    @field_validator("extra_body")
    @classmethod
    def _check_extra_body(cls, extra_body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in extra_body:
            if key in _LIMIT_FIELDS:
                raise ValueError(f"may not set `{key}`; use `max_tokens` instead")
            if key in _OWN_FIELDS:
                raise ValueError(f"may not set `{key}`, which metaharness writes itself; remove it")
        return extra_body

    @property
    def generation_settings(self) -> dict[str, Json]:
        """The settings that are given, by name."""
        return {name: value for name in GenerationSettings.model_fields if (value := getattr(self, name))}
