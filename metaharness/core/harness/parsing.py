"""Parses a candidate's Python and TOML on the host. The files are untrusted, so time and memory are bounded."""

import ast
import tomllib
import warnings
from collections.abc import Mapping
from typing import Any

from metaharness.core.text import LONG_COMBINING_RUN

# The limit is for all of one harness's files. A syntax tree can take 500 times the memory of its text.
_MAX_PYTHON_BYTES = 2 * 1024**2
# Python 3.11 reads a whole f-string again for each of its fields, so this many braces double a file's cost.
_BRACES_PER_PASS = 5000
# tomllib takes quadratic time and memory over a dotted key.
_MAX_TOML_BYTES = 64 * 1024
_MAX_DOTS_PER_LINE = 500


def choose_files_to_parse(files: Mapping[str, bytes]) -> set[str]:
    """Return the names of the Python files that fit in one harness's allowance for parsing.

    The smallest files are chosen first, because the largest usually hold data.
    """
    costs = {name: len(data) * (1 + data.count(b"{") / _BRACES_PER_PASS) for name, data in files.items()}
    chosen = set()
    remaining = float(_MAX_PYTHON_BYTES)
    for name in sorted(costs, key=lambda name: (costs[name], name)):
        remaining -= costs[name]
        if remaining < 0:
            break
        chosen.add(name)
    return chosen


def parse_python(text: str) -> ast.Module:
    """Return the syntax tree of the text, or an empty module if it cannot be parsed."""
    try:
        if not text.isascii():
            # Python normalises names. The replacement has the same length in UTF-8, so every position stays right.
            text = LONG_COMBINING_RUN.sub(lambda run: "x" * len(run[0].encode()), text)
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def parse_toml(data: bytes) -> dict[str, Any]:
    """Parse a small TOML file in UTF-8. Raises ValueError if it is invalid or over the limits."""
    if len(data) > _MAX_TOML_BYTES:
        raise ValueError(f"it is larger than {_MAX_TOML_BYTES >> 10} KB")
    if any(line.count(b".") > _MAX_DOTS_PER_LINE for line in data.split(b"\n")):
        raise ValueError(f"a line has more than {_MAX_DOTS_PER_LINE} dots")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
