"""The settings that shape a model's reply, in a form that is the same for every provider."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue

from metaharness.core.config.section import Count
from metaharness.core.names import Json
from metaharness.core.records.base import is_empty

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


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

    @property
    def generation_settings(self) -> dict[str, Json]:
        """The settings that are given, by name."""
        return {name: value for name in GenerationSettings.model_fields if (value := getattr(self, name))}
