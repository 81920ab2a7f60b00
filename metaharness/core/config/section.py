"""The base classes and value types of the project file's tables."""

import shlex
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticKnownError

from metaharness.core import amounts, registry
from metaharness.core.files.globs import Globs

Count = Annotated[int, BeforeValidator(amounts.count)]
Dollars = Annotated[float, BeforeValidator(amounts.dollars)]
Seconds = Annotated[float, BeforeValidator(amounts.seconds), Field(gt=0)]
Size = Annotated[int, BeforeValidator(amounts.size)]


def _as_command(value: object) -> object:
    """Turn a line for the shell into a list of words that runs it. A list is left as it is."""
    if not isinstance(value, str):
        return value
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise ValueError(f"is not a line that a shell can read: {error}") from None
    return ["sh", "-c", value] if words else []


def _check_patterns(patterns: list[str]) -> list[str]:
    Globs(patterns)  # This raises ValueError if a pattern is invalid.
    return patterns


def one_of(seam: registry.Seam) -> BeforeValidator:
    """Accept the name of a built-in kind or of an installed plug-in. The plug-in is not loaded."""

    def check(name: object) -> object:
        if registry.exists(seam, name):
            return name
        choices = registry.choices(seam)
        raise PydanticKnownError("literal_error", {"expected": ", ".join(f"'{choice}'" for choice in choices)})

    return BeforeValidator(check)


# A plug-in's own settings. They are left out of a dump when empty, so that older studies keep their hashes.
Options = Annotated[dict[str, JsonValue], Field(exclude_if=lambda options: not options)]
Command = Annotated[list[str], BeforeValidator(_as_command)]
Patterns = Annotated[list[str], AfterValidator(_check_patterns)]


class Section(BaseModel):
    """A table of the project file. Unknown keys and values of the wrong type are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, **keys: Any) -> Self:
        """Validate the keys as if they were in the project file."""
        return cls.model_validate(keys)

    @classmethod
    def all_keys(cls) -> dict[str, FieldInfo]:
        """Return every key that this table can have."""
        return dict(cls.model_fields)


class KindSection(Section):
    """A table that names a kind, such as [sandbox] with kind = "docker".

    Each seam has one direct subclass, which sets `seam` and has the keys that all of its kinds share. Each kind
    subclasses that in turn, with its own keys as fields and its capabilities as class variables. `parse` and
    `model_validate` on the seam's class return an instance of the class that is registered for the named kind.
    """

    seam: ClassVar[registry.Seam]
    kind_key: ClassVar[str] = "kind"
    is_plugin: ClassVar[bool] = False

    @classmethod
    def all_keys(cls) -> dict[str, FieldInfo]:
        """Return the keys of all the seam's kinds. This imports each kind's module."""
        keys = dict(cls.model_fields)
        for name in [*registry.built_in(cls.seam), None]:
            keys = registry.find(cls.seam, name).model_fields | keys
        return keys

    @model_validator(mode="wrap")
    @classmethod
    def _validate_as_named_kind(cls, table: Any, validate: ModelWrapValidatorHandler[Self]) -> Any:
        """On a seam's own class, hand the table over to the class of the kind that it names."""
        is_seam_class = KindSection in cls.__bases__
        if not isinstance(table, dict) or not is_seam_class:
            return validate(table)
        name = table.get(cls.kind_key, cls.model_fields[cls.kind_key].default)
        if not registry.exists(cls.seam, name):
            # The name is the fault to report, so the keys that some kind would take are not called unknown.
            kind_specific_keys = cls.all_keys().keys() - cls.model_fields.keys()
            return validate({key: value for key, value in table.items() if key not in kind_specific_keys})
        kind = registry.find(cls.seam, name)
        if kind is cls:
            return validate(table)
        return kind.model_validate(cls._without_other_kinds_keys(table, name))

    @classmethod
    def _without_other_kinds_keys(cls, table: dict[str, Any], name: str) -> dict[str, Any]:
        """Drop the keys of other kinds that are empty, and refuse those that have a value."""
        unknown = table.keys() - registry.find(cls.seam, name).model_fields.keys()
        misplaced = sorted(key for key in unknown if key in cls.all_keys())
        for key in misplaced:
            if table[key] in (None, "", [], {}):
                continue
            owners = [kind for kind in registry.built_in(cls.seam) if key in registry.find(cls.seam, kind).model_fields]
            choices = " or ".join(f'"{owner}"' for owner in owners)
            needed = f"{cls.kind_key} = {choices}" if owners else "a plug-in"
            raise ValueError(f"`{key}` does not apply to a {name} {cls.seam}; remove it, or use {needed}")
        return {key: value for key, value in table.items() if key not in misplaced}


def plain_message(message: str) -> str:
    """Return one of pydantic's messages in a form that can follow the name of a key."""
    return message.removeprefix("Value error, ").replace("Input should", "should", 1)
