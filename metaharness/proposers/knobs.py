"""Finds and rewrites a harness's knobs by reading its source. Nothing is run."""

import ast
import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from metaharness.core.globs import Globs
from metaharness.core.parsing import affordable, parse_python
from metaharness.core.trees import Tree

_MOST = 256  # knobs: turning one copies its file, and each is a dimension for the tuner


@dataclass(frozen=True)
class Knob:
    """`choices` are source texts. The current one stands at bytes `start` to `end` of the file."""

    path: str
    name: str
    choices: tuple[str, ...]
    current: int
    start: int
    end: int


def find_knobs(tree: Tree, editable: list[str] | None = None) -> list[Knob]:
    knobs: list[Knob] = []
    allowed = tree if editable is None else Globs(editable)
    python = {name: file.data for name, file in tree.items() if name.endswith(".py") and name in allowed}
    for path in sorted(affordable(python)):
        with suppress(UnicodeDecodeError):
            knobs += islice(_in_file(path, tree[path].data), _MOST - len(knobs))
    return knobs


def _in_file(path: str, data: bytes) -> Iterator[Knob]:
    body = data.removeprefix(codecs.BOM_UTF8)
    starts = [len(data) - len(body)]
    for line in body.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    for node in parse_python(body.decode()).body:
        match node:
            case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=ast.expr() as value):
                choices = _choices(annotation)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=bool()) as value) if name.isupper():
                choices = ("False", "True")
            case _:
                continue
        current = _constant(value)
        if current is not None and len(choices) > 1 and value.end_lineno and value.end_col_offset:
            choices = choices if current in choices else (*choices, current)
            span = (starts[value.lineno - 1] + value.col_offset, starts[value.end_lineno - 1] + value.end_col_offset)
            yield Knob(path, name, choices, choices.index(current), *span)


def _choices(annotation: ast.expr) -> tuple[str, ...]:
    match annotation:
        case ast.Name(id="bool"):
            return ("False", "True")
        case ast.Subscript(value=ast.Name(id="Literal") | ast.Attribute(attr="Literal"), slice=ast.Tuple(elts=items)):
            return tuple(dict.fromkeys(text for item in items if (text := _constant(item)) is not None))
    return ()


def _constant(node: ast.expr) -> str | None:
    try:
        value = ast.literal_eval(node)
        text = repr(value)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {"'", '"'} & set(value) else text


def turn(tree: Tree, knobs: Sequence[Knob], setting: Sequence[int]) -> Tree:
    """`tree` with each knob at the given choice, and every other byte as it was."""
    result = dict(tree)
    for knob, choice in reversed(list(zip(knobs, setting, strict=True))):
        file = result[knob.path]
        data = file.data[: knob.start] + knob.choices[choice].encode() + file.data[knob.end :]
        result[knob.path] = file._replace(data=data)
    return result
