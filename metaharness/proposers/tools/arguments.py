"""Checks the arguments that a proposer gives to a tool."""

from typing import TypeVar

from pydantic import ValidationError

from metaharness.core.errors import HarnessError
from metaharness.core.records import Json, Record

R = TypeVar("R", bound=Record)


def parse_arguments(tool: type[R], arguments: Json) -> R:
    """Return the arguments as the tool's record. Raises HarnessError, which names each argument that is wrong."""
    try:
        return tool.model_validate(arguments)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            place = ".".join(str(part) for part in fault["loc"]) or "arguments"
            faults.append(f"{place}: {fault['msg']}")
        raise HarnessError("; ".join(faults)) from None
