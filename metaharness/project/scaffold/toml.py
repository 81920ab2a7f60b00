"""Writes settings as TOML."""

import json
import os
import re
from collections.abc import Mapping

from metaharness.core.errors import UserError
from metaharness.core.records import Json


def to_toml(sections: Mapping[str, Json]) -> str:
    """Return the sections as TOML, leaving out keys whose value is None.

    The layout must not change: a file whose text differs from the last call's counts as a change of settings.
    """
    lines = []
    for name, keys in sections.items():
        lines += ["", f"[{_toml_key(name)}]", *toml_pairs(keys)]
    return "".join(f"{line}\n" for line in lines)


def toml_pairs(keys: Mapping[str, Json]) -> list[str]:
    return [f"{_toml_key(key)} = {toml_value(value, key)}" for key, value in keys.items() if value is not None]


def _toml_key(key: object) -> str:
    text = str(key)
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else toml_value(text, text)


def toml_value(value: Json, key: str) -> str:
    if hasattr(value, "tolist"):  # A NumPy number or array.
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{ " + ", ".join(toml_pairs(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(toml_value(item, key) for item in value) + "]"
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value).encode(errors="replace").decode()
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, int | float):
        return repr(value).lower()
    fix = "Give a string, a number, a list or a dict."
    raise UserError(f"`{key}` holds a {type(value).__name__}", fix, where="settings")
