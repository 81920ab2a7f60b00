"""A grading function as the text of a task file, with the imports, functions and constants that it uses.

The file is what runs and what is hashed. So the grader's identity is exactly what it does, and the command line can
carry on without the program that made it.
"""

import ast
import builtins
import dis
import functools
import inspect
import itertools
import linecache
import math
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from metaharness.core.errors import UserError

_BY_HAND = 'Or write a task file, and set kind = "python" under [task].'
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_SECRET = 12
_TASK_PARTS = ("episodes", "World")
_CACHED = type(functools.cache(len))
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def task_file(grade: object) -> str:
    if not callable(grade) or inspect.iscoroutinefunction(grade) or not _takes_two(grade):
        raise UserError("`grade` is not a suitable function", "Define it as: def grade(episode, answer)")
    module = _Module()
    module.bind("grade", grade)
    parts = ["from __future__ import annotations", "\n".join(sorted(module.imports)), *module.definitions]
    return "\n\n".join(filter(None, parts)) + "\n"


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind("episode", "answer")
    except (TypeError, ValueError):
        return False
    return True


class _Module:
    """Annotations and decorators are left out. A decorator's wrapper is a function like any other."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._bound: dict[str, object] = {}
        self._unfinished: set[str] = set()

    def _name_for(self, word: str, value: object) -> str:
        """The file has one namespace for what were many: modules', closures' and the built-in one."""
        names = (word if number == 1 else f"{word}_{number}" for number in itertools.count(1))
        free = (name for name in names if not hasattr(builtins, name) and name not in _TASK_PARTS)
        name = next(name for name in free if self._bound.get(name, value) is value)
        if name != word and name in self._unfinished:
            raise UserError(f"the grader uses two different things called `{word}`", "Rename one of them.")
        return name

    def bind(self, name: str, value: object) -> None:
        if name in self._bound:
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self._import(value.__name__, name)
        elif home := _installed_home(value):
            self.imports.add(f"from {home[0]} import {home[1]}" + f" as {name}" * (name != home[1]))
        elif isinstance(value, FunctionType):
            self._define(name, value)
        elif isinstance(value, _CACHED) and isinstance(value.__wrapped__, FunctionType):
            self._define(name, value.__wrapped__)
            self.definitions.append(f"{name} = {self._from('functools', 'cache')}({name})")
        else:
            self.definitions.append(f"{name} = {self._expression(value, name)}")

    def _import(self, module: str, name: str) -> None:
        _require_installed(module)
        self.imports.add(f"import {module}" + f" as {name}" * (name != module))

    def _from(self, module: str, name: str) -> str:
        """Under a name that the user's code does not have."""
        self.imports.add(f"from {module} import {name} as _{module}_{name}")
        return f"_{module}_{name}"

    def _define(self, name: str, function: FunctionType) -> None:
        code, node = function.__code__, _definition(function)
        if attributes := sorted(name for name in vars(function) if not name.startswith("__")):
            raise UserError(f"the grader's `{code.co_name}` has the attribute `{attributes[0]}`", "Make it a variable.")
        self._unfinished.add(name)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        scope = function.__globals__
        used = {}
        for inner, instruction in _instructions(code):
            word = instruction.argval
            if instruction.opname == "IMPORT_NAME":
                _require_installed(word)
            elif instruction.opname == "STORE_GLOBAL" or (
                instruction.opname == "STORE_DEREF" and inner is code and word in cells
            ):
                fix = "A grade must depend on the episode and the answer alone."
                raise UserError(f"the grader changes `{word}`, which is outside it", fix)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and word in scope:
                used[word] = scope[word]
            elif instruction.opname == "LOAD_GLOBAL" and not hasattr(builtins, word):
                raise UserError(f"the grader uses `{word}`, which is not defined", "Define it first.")
        for word, cell in cells.items():
            try:
                used[word] = cell.cell_contents
            except ValueError:
                raise UserError(f"the grader uses `{word}`, which is not defined", "Define it first.") from None
        renamed: dict[str, str] = {}
        for word, value in sorted(used.items()):
            self.bind(known := self._name_for(word, value), value)
            renamed |= {word: known} if known != word else {}
            if isinstance(value, ModuleType):
                self._import_parts(word, value.__name__, node)
        self._fix_defaults(name, function, node)
        self._unfinished.remove(name)
        self.definitions.append(_written(name, node, renamed))

    def _import_parts(self, name: str, package: str, node: _Definition) -> None:
        """`import xml.dom` binds only `xml`, and `xml.dom` is there because that line once ran."""
        for chain in (ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.Attribute)):
            if re.fullmatch(rf"{name}(\.\w+)+", chain):
                part = package + chain.removeprefix(name)
                with suppress(ImportError, AttributeError, ValueError):  # it is no module
                    if find_spec(part):
                        self.imports.add(f"import {part} as _{part.replace('.', '_')}")

    def _fix_defaults(self, name: str, function: FunctionType, node: _Definition) -> None:
        """They are the values of when the function was defined, whatever their names stand for now."""

        def parsed(value: object) -> ast.expr:
            return ast.parse(self._expression(value, name), mode="eval").body

        named = function.__kwdefaults__ or {}
        node.args.defaults = list(map(parsed, function.__defaults__ or ()))
        node.args.kw_defaults = [parsed(named[a.arg]) if a.arg in named else None for a in node.args.kwonlyargs]

    def _expression(self, value: Any, name: str, depth: int = 0) -> str:
        def inner(item: object) -> str:
            return self._expression(item, name, depth + 1)

        kind = type(value)
        if depth > 50:
            raise UserError(f"the grader uses `{name}`, which holds itself or is nested too deep", _BY_HAND)
        if kind is str and _is_secret(value):
            fix = "It would be written to a file. Read it from os.environ inside the function."
            raise UserError(f"the grader uses `{name}`, which holds a key or a password", fix)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes, range):
            return repr(value)
        if kind is list:
            return f"[{', '.join(map(inner, value))}]"
        if kind is tuple:
            return f"({''.join(f'{inner(item)}, ' for item in value)})"
        if kind in (set, frozenset):  # sorted, as their order differs from one process to the next
            return f"{kind.__name__}([{', '.join(sorted(map(inner, value)))}])"
        if kind is dict:
            return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
        if kind is re.Pattern:
            return f"{self._from('re', 'compile')}({value.pattern!r}, {int(value.flags)})"
        if kind in (Decimal, Fraction):
            return f"{self._from(kind.__module__, kind.__name__)}({str(value)!r})"
        if kind.__module__ == "numpy" and getattr(value, "ndim", 1) == 0 and value.dtype.kind in "biufU":
            return f"{self._from('numpy', 'array')}({inner(value.item())}, {str(value.dtype)!r})[()]"
        if kind is functools.partial:
            arguments = f"{inner(value.func)}, *{inner(value.args)}, **{inner(value.keywords)}"
            return f"{self._from('functools', 'partial')}({arguments})"
        if kind in (FunctionType, _CACHED) or _installed_home(value):
            self.bind(alias := f"_function_{len(self._bound)}", value)
            return alias
        what = "a class of your own" if isinstance(value, type) else f"a {kind.__name__}"
        fix = "Make it inside the function, or put it in the episodes' targets"
        raise UserError(f"the grader uses `{name}`, and {what} cannot be written to a file", f"{fix}. {_BY_HAND}")


def _written(name: str, node: _Definition, renamed: dict[str, str]) -> str:
    """What it knows by another name than the file does is handed to it by an outer function."""
    own = "_function" if renamed else name
    if not isinstance(node, ast.Lambda):
        node.name, node.decorator_list = own, []
    definition = ast.parse(f"{own} = " * isinstance(node, ast.Lambda) + ast.unparse(node))
    if not renamed:
        return ast.unparse(definition)
    outer = ast.parse(f"def {name}({', '.join(renamed)}): return {own}").body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.body[:0] = definition.body
    return f"{ast.unparse(outer)}\n\n{name} = {name}({', '.join(renamed.values())})"


def _is_secret(text: str) -> bool:
    return len(text) >= _SHORTEST_SECRET and (
        bool(re.fullmatch(r"sk-[\w-]{20,}", text))
        or any(text == value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    )


def _instructions(code: CodeType) -> Iterator[tuple[CodeType, dis.Instruction]]:
    """With those of the functions and comprehensions inside it."""
    yield from ((code, instruction) for instruction in dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _definition(function: FunctionType) -> _Definition:
    """By its code and not its name, which a decorator's wrapper borrows."""
    code, found = function.__code__, []
    linecache.checkcache(code.co_filename)
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))))
    except SyntaxError:
        nodes = []
    for node in nodes:
        if isinstance(node, _Definition):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if (getattr(node, "name", "<lambda>"), first) == (code.co_name, code.co_firstlineno):
                found.append(node)
    if len(found) > 1:
        raise UserError("the grader uses one of several lambdas on a line", "Define it with def.")
    if not found:
        fix = f"Define it in a notebook's cell or in a file, and not at Python's own prompt. {_BY_HAND}"
        raise UserError(f"the source of `{code.co_name}` cannot be found", fix)
    return found[0]


def _is_installed(module: str) -> bool:
    """Whether any process of this environment can import it, wherever that runs."""
    top = module.partition(".")[0]
    if top in ("", "__main__"):
        return False
    if top == "metaharness" or top in sys.stdlib_module_names:
        return True
    try:
        spec = find_spec(top)
    except ValueError:
        return False
    places = [spec.origin] if spec and spec.origin else list(spec.submodule_search_locations or ()) if spec else []
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("platlib")]
    return any(Path(place).is_relative_to(library) for place in places for library in libraries)


def _require_installed(module: str) -> None:
    if not _is_installed(module):
        fix = f"Import its functions by name, outside the grader, and they are copied: from {module} import ..."
        raise UserError(f"the grader uses the module `{module}`, which is not installed", f"{fix} {_BY_HAND}")


def _installed_home(value: object) -> tuple[str, str] | None:
    """The module and the name from which a library's function or class is imported."""
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    parts = module.split(".")
    for home in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):  # the public name is the shortest
        if getattr(sys.modules.get(home), "__dict__", {}).get(name) is value and _is_installed(home):
            return home, name
    return None
