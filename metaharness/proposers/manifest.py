"""Reads proposal.toml, in which a proposal names its parents, its hypothesis and the episodes that it should fix."""

import re
from dataclasses import dataclass, field
from typing import Any

from metaharness.core.harness.parsing import parse_toml
from metaharness.core.records import storable

MANIFEST = "proposal.toml"
MAX_PARENTS = 20
_MAX_HYPOTHESIS_CHARACTERS = 4000
_MAX_PREDICTED = 1000
_MAX_ID_CHARACTERS = 100

# The key `fixes` with its value, which runs up to the next key.
_FIXES = re.compile(rb"^[ \t]*fixes[ \t]*[=:](.*?)(?=^[ \t]*\w+[ \t]*=|\Z)", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Manifest:
    """What a proposal says about itself. Nothing has checked yet that its parents or its episodes exist."""

    parents: list[str] = field(default_factory=list)
    hypothesis: str = ""
    fixes: list[str] = field(default_factory=list)


def read_manifest(data: bytes) -> Manifest:
    """Read a manifest. Raises ValueError, with a message for the proposer, but never for a fault in `fixes`."""
    try:
        table = _parse(data)
    except ValueError as error:
        raise ValueError(f"{MANIFEST} is not valid TOML: {str(error)[:300]}") from None
    parents = table.get("parents", table.get("parent", []))
    hypothesis = table.get("hypothesis", "")
    if isinstance(parents, str):
        parents = [parents]
    if not isinstance(parents, list) or not all(isinstance(text, str) for text in (*parents, hypothesis)):
        raise ValueError(f'{MANIFEST} takes parents = ["id"] and hypothesis = "text"')
    return Manifest(parents[:MAX_PARENTS], tidy_hypothesis(hypothesis), tidy_prediction(table.get("fixes")))


def _parse(data: bytes) -> dict[str, Any]:
    """Parse the TOML. If only the value of `fixes` is malformed, as with ids that lack quotes, take it as text."""
    try:
        return parse_toml(data)
    except ValueError:
        fixes = _FIXES.search(data)
        if fixes is None:
            raise
    rest = data[: fixes.start()] + data[fixes.end() :]
    return parse_toml(rest) | {"fixes": fixes[1].decode(errors="replace")}


def tidy_hypothesis(text: str) -> str:
    """Return a hypothesis in a form that can be stored and put in a commit message."""
    return text.replace("\0", "").strip()[:_MAX_HYPOTHESIS_CHARACTERS]


def tidy_prediction(value: object) -> list[str]:
    """Return the words of a prediction, whatever its type. The ledger names those that are no episode's id."""
    if value is None:
        return []
    entries = value if isinstance(value, list | tuple) else [value]
    words = [word for entry in entries for word in re.findall(r"[\w./-]+", storable(str(entry)))]
    return list(dict.fromkeys(word[-_MAX_ID_CHARACTERS:] for word in words))[:_MAX_PREDICTED]
