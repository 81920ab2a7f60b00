"""Names that the quickest commands need. They are kept apart from the records because those import pydantic."""

from typing import Any, Literal

FILE_NAME = "metaharness.toml"

Json = Any  # Any value that JSON can hold.
Split = Literal["train", "search", "selection", "heldout"]
SEALED: tuple[Split, ...] = ("selection", "heldout")  # The splits whose episodes no proposer may see.
