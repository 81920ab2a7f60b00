"""Finds and rewrites a harness's knobs by reading its source. Nothing is run.

A knob is a constant at the top level of a module: `NAME: Literal[1, 2] = 1`, `name: bool = True` or `NAME = True`.
A module may also list the changes to its knobs that are most promising: `TRY_FIRST = [{"NAME": 2}]`.
"""

import ast
import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from metaharness.core.files.globs import Globs
from metaharness.core.files.trees import File, Tree
from metaharness.core.harness.parsing import choose_files_to_parse, parse_python

_MAX_KNOBS = 256  # Setting a knob copies its file, and each knob is a dimension for the tuner.
_MAX_SUGGESTIONS = 100
_BOOLEANS = ("False", "True")


@dataclass(frozen=True)
class Knob:
    """One knob. `choices` are source texts. The one at index `current` stands at bytes `start` to `end` of the file."""

    path: str
    name: str
    choices: tuple[str, ...]
    current: int
    start: int
    end: int


def find_knobs(tree: Tree, editable: list[str] | None = None) -> list[Knob]:
    """Return the knobs of a harness in order of path and position. `editable` limits the search to matching files."""
    may_edit = tree if editable is None else Globs(editable)
    sources = {path: file.data for path, file in tree.items() if path.endswith(".py") and path in may_edit}
    knobs: list[Knob] = []
    for path in sorted(choose_files_to_parse(sources)):
        with suppress(UnicodeDecodeError):
            knobs += islice(_knobs_in_file(path, sources[path]), _MAX_KNOBS - len(knobs))
    return knobs


def find_suggestions(tree: Tree, knobs: Sequence[Knob]) -> list[dict[int, int]]:
    """Return the entries of each module's TRY_FIRST. Each maps a knob's position in `knobs` to one of its choices.

    An entry leaves out a name or a value that the knobs do not have, so that a user may remove a knob or a choice.
    """
    suggestions = []
    for path in dict.fromkeys(knob.path for knob in knobs):
        for entry in islice(_suggested_in_file(tree[path].data), _MAX_SUGGESTIONS):
            suggestion = {}
            for position, knob in enumerate(knobs):
                if entry.get(knob.name) in knob.choices:
                    suggestion[position] = knob.choices.index(entry[knob.name])
            suggestions.append(suggestion)
    return suggestions


def set_knobs(tree: Tree, knobs: Sequence[Knob], setting: Sequence[int]) -> Tree:
    """Return the harness with each knob at the choice that `setting` gives, and every other byte as it was."""
    changed = dict(tree)
    # From last to first, so that an edit does not move the knobs that are still to be set.
    for knob, choice in reversed(list(zip(knobs, setting, strict=True))):
        file = changed[knob.path]
        data = file.data[: knob.start] + knob.choices[choice].encode() + file.data[knob.end :]
        changed[knob.path] = File(data, file.executable)
    return changed


def _knobs_in_file(path: str, data: bytes) -> Iterator[Knob]:
    source = data.removeprefix(codecs.BOM_UTF8)
    line_starts = [len(data) - len(source)]  # Byte offsets, which is also what `ast` gives for columns.
    for line in source.splitlines(keepends=True):
        line_starts.append(line_starts[-1] + len(line))

    for statement in parse_python(source.decode()).body:
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=ast.expr() as value):
                choices = _choices_in(annotation)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=bool()) as value) if name.isupper():
                choices = _BOOLEANS
            case _:
                continue
        current = _constant_text(value)
        if current is None or len(choices) < 2 or not value.end_lineno or not value.end_col_offset:
            continue
        if current not in choices:
            choices = (*choices, current)
        start = line_starts[value.lineno - 1] + value.col_offset
        end = line_starts[value.end_lineno - 1] + value.end_col_offset
        yield Knob(path, name, choices, choices.index(current), start, end)


def _suggested_in_file(data: bytes) -> Iterator[dict[object, str | None]]:
    """Yield each dict in a module's TRY_FIRST, with its values as source texts."""
    for statement in parse_python(data.decode("utf-8-sig")).body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id="TRY_FIRST")], value=ast.List(elts=entries))
                | ast.AnnAssign(target=ast.Name(id="TRY_FIRST"), value=ast.List(elts=entries))
            ):
                for entry in entries:
                    if isinstance(entry, ast.Dict):
                        items = zip(entry.keys, entry.values, strict=True)
                        yield {key.value: _constant_text(item) for key, item in items if isinstance(key, ast.Constant)}


def _choices_in(annotation: ast.expr) -> tuple[str, ...]:
    match annotation:
        case ast.Name(id="bool"):
            return _BOOLEANS
        case ast.Subscript(value=ast.Name(id="Literal") | ast.Attribute(attr="Literal"), slice=ast.Tuple(elts=items)):
            texts = [_constant_text(item) for item in items]
            return tuple(dict.fromkeys(text for text in texts if text is not None))
    return ()


def _constant_text(node: ast.expr) -> str | None:
    """Return a literal as source text, with double quotes where they will do. Return None if it is not a literal."""
    try:
        value = ast.literal_eval(node)
        text = repr(value)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    if isinstance(value, str) and "'" not in value and '"' not in value:
        return f'"{text[1:-1]}"'
    return text
