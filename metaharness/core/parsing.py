"""Reads a candidate's Python and TOML on the host, within bounds on time and memory."""

import ast
import re
import tomllib
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_MAX_PYTHON = 2 * 1024**2  # of one harness: a syntax tree can take 500 times the memory of its text
_MAX_TOML, _MAX_DOTS = 64 * 1024, 500  # tomllib takes quadratic time and memory over a dotted key
# Unicode normalisation, which Python applies to names, takes quadratic time over a run of combining marks.
MARKS = re.compile(r"((?:[^\w\x00-\x7f\u2500-\u259f]|[\uff9e\uff9f]){200})")


def affordable(files: Mapping[str, bytes]) -> set[str]:
    """Which of a harness's Python files to parse. The smallest go first, as the largest hold data."""
    # Python 3.11 reads a whole f-string again for each of its fields.
    costs = {name: len(data) * (1 + data.count(b"{") / 5000) for name, data in files.items()}
    chosen, room = set(), float(_MAX_PYTHON)
    for name in sorted(costs, key=lambda name: (costs[name], name)):
        if (room := room - costs[name]) >= 0:
            chosen.add(name)
    return chosen


def parse_python(text: str) -> ast.Module:
    """An empty module if it cannot be parsed."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        # Letters of the same length in UTF-8, so that every position stays right.
        return ast.parse(text if text.isascii() else MARKS.sub(lambda run: "x" * len(run[0].encode()), text))
    return ast.Module([], [])


def parse_toml(data: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    if len(data) > _MAX_TOML:
        raise ValueError(f"it is larger than {_MAX_TOML >> 10} KB")
    if any(line.count(b".") > _MAX_DOTS for line in data.split(b"\n")):
        raise ValueError(f"a line has more than {_MAX_DOTS} dots")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
