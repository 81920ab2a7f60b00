"""Names that the quickest commands need, without the libraries that the records and the project file load."""

from typing import Any, Literal

FILE_NAME = "metaharness.toml"
Json = Any
Split = Literal["train", "search", "selection", "heldout"]
SEALED: tuple[Split, ...] = ("selection", "heldout")
