"""Turns a grading function into the text of a task file, with the imports, functions and constants that it uses.

The task file is what runs and what is hashed. The grader's identity therefore follows exactly what the grader does, and
the command line can continue the project without the program that created it. For the same reason, a change to the
text that this module generates would start a new study in users' projects.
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

_WRITE_A_TASK_FILE = 'Or write a task file, and set kind = "python" under [task].'
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_MIN_SECRET_LENGTH = 12
_MAX_DEPTH = 50
_RESERVED_NAMES = ("episodes", "World")  # These names have a meaning in a task file.
_CachedFunction = type(functools.cache(len))
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def task_file_for(grade: object) -> str:
    """Return the source of a task file that defines `grade`. Raises UserError if something in it cannot be copied."""
    if not callable(grade) or inspect.iscoroutinefunction(grade) or not _takes_two_arguments(grade):
        raise UserError("`grade` must be a plain function of two arguments", "Define it as: def grade(episode, answer)")
    module = _ModuleWriter()
    module.bind("grade", grade)
    return module.source()


def _takes_two_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind("episode", "answer")
    except (TypeError, ValueError):
        return False
    return True


class _ModuleWriter:
    """Collects the imports and definitions that recreate some values in a new module.

    Annotations and decorators are left out. A decorator's wrapper is copied like any other function.
    """

    def __init__(self) -> None:
        self._imports: set[str] = set()
        self._definitions: list[str] = []
        self._bound: dict[str, object] = {}
        self._being_defined: set[str] = set()

    def source(self) -> str:
        parts = ["from __future__ import annotations"]
        if self._imports:
            parts.append("\n".join(sorted(self._imports)))
        return "\n\n".join([*parts, *self._definitions]) + "\n"

    def bind(self, name: str, value: object) -> None:
        """Add the statements that give `name` this value, unless the name is bound already."""
        if name in self._bound:
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            _require_installed(value.__name__)
            self._imports.add(f"import {_aliased(value.__name__, name)}")
        elif origin := _import_origin(value):
            module, member = origin
            self._imports.add(f"from {module} import {_aliased(member, name)}")
        elif isinstance(value, FunctionType):
            self._define(name, value)
        elif isinstance(value, _CachedFunction) and isinstance(value.__wrapped__, FunctionType):
            self._define(name, value.__wrapped__)
            cache = self._import_privately("functools", "cache")
            self._definitions.append(f"{name} = {cache}({name})")
        else:
            self._definitions.append(f"{name} = {self._expression(value, name)}")

    def _free_name(self, wanted: str, value: object) -> str:
        """Choose the module's name for a value.

        The new module has one namespace, whereas the values come from many: modules, closures and the built-ins.
        """
        name = wanted
        for number in itertools.count(2):
            is_reserved = hasattr(builtins, name) or name in _RESERVED_NAMES
            if not is_reserved and self._bound.get(name, value) is value:
                break
            name = f"{wanted}_{number}"
        if name != wanted and name in self._being_defined:
            raise UserError(f"the grader uses two different things called `{wanted}`", "Rename one of them.")
        return name

    def _import_privately(self, module: str, name: str) -> str:
        """Import a helper under a name that cannot clash with the user's names, and return that name."""
        alias = f"_{module}_{name}"
        self._imports.add(f"from {module} import {name} as {alias}")
        return alias

    def _define(self, name: str, function: FunctionType) -> None:
        """Copy a function, after everything that it uses."""
        node = _find_definition(function)
        attributes = sorted(attribute for attribute in vars(function) if not attribute.startswith("__"))
        if attributes:
            problem = f"the grader's function `{function.__code__.co_name}` has the attribute `{attributes[0]}`"
            raise UserError(problem, "Attributes are not copied. Make it a variable.")
        self._being_defined.add(name)
        renamed: dict[str, str] = {}
        for variable, value in sorted(_outer_variables(function).items()):
            module_name = self._free_name(variable, value)
            self.bind(module_name, value)
            if module_name != variable:
                renamed[variable] = module_name
            if isinstance(value, ModuleType):
                self._import_submodules(variable, value.__name__, node)
        self._freeze_defaults(name, function, node)
        self._being_defined.remove(name)
        self._definitions.append(_function_source(name, node, renamed))

    def _import_submodules(self, variable: str, package: str, node: _Definition) -> None:
        """Import the submodules that a function reaches through their package.

        `import xml.dom` binds only `xml`, and `xml.dom` exists only because that line once ran.
        """
        for part in ast.walk(node):
            if not isinstance(part, ast.Attribute):
                continue
            dotted = ast.unparse(part)
            if not re.fullmatch(rf"{variable}(\.\w+)+", dotted):
                continue
            submodule = package + dotted.removeprefix(variable)
            with suppress(ImportError, AttributeError, ValueError):  # The attribute is not a module.
                if find_spec(submodule):
                    self._imports.add(f"import {submodule} as _{submodule.replace('.', '_')}")

    def _freeze_defaults(self, name: str, function: FunctionType, node: _Definition) -> None:
        """Replace each default with the value that it had when the function was defined."""

        def parse(value: object) -> ast.expr:
            return ast.parse(self._expression(value, name), mode="eval").body

        keyword_defaults = function.__kwdefaults__ or {}
        node.args.defaults = [parse(value) for value in function.__defaults__ or ()]
        node.args.kw_defaults = [
            parse(keyword_defaults[argument.arg]) if argument.arg in keyword_defaults else None
            for argument in node.args.kwonlyargs
        ]

    def _expression(self, value: Any, name: str, depth: int = 0) -> str:
        """Return an expression that evaluates to `value`. `name` is the variable that an error should mention."""

        def inner(item: object) -> str:
            return self._expression(item, name, depth + 1)

        kind = type(value)
        if depth > _MAX_DEPTH:
            problem = f"the grader uses `{name}`, which contains itself or is nested too deeply"
            raise UserError(problem, f"Flatten it. {_WRITE_A_TASK_FILE}")
        if kind is str and _is_secret(value):
            fix = "It would be written to a file. Read it from os.environ inside the function."
            raise UserError(f"the grader uses `{name}`, which holds a key or a password", fix)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes, range):
            return repr(value)
        if kind is list:
            return "[" + ", ".join(inner(item) for item in value) + "]"
        if kind is tuple:
            return "(" + "".join(f"{inner(item)}, " for item in value) + ")"
        if kind in (set, frozenset):
            items = sorted(inner(item) for item in value)  # A set's order differs from one process to the next.
            return f"{kind.__name__}([{', '.join(items)}])"
        if kind is dict:
            return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
        if kind is re.Pattern:
            return f"{self._import_privately('re', 'compile')}({value.pattern!r}, {int(value.flags)})"
        if kind in (Decimal, Fraction):
            return f"{self._import_privately(kind.__module__, kind.__name__)}({str(value)!r})"
        if _is_numpy_scalar(value):
            return f"{self._import_privately('numpy', 'array')}({inner(value.item())}, {str(value.dtype)!r})[()]"
        if kind is functools.partial:
            arguments = f"{inner(value.func)}, *{inner(value.args)}, **{inner(value.keywords)}"
            return f"{self._import_privately('functools', 'partial')}({arguments})"
        if kind in (FunctionType, _CachedFunction) or _import_origin(value):
            alias = f"_function_{len(self._bound)}"
            self.bind(alias, value)
            return alias
        what = "a class of your own" if isinstance(value, type) else f"a {kind.__name__}"
        fix = f"Create it inside the function, or put it in the episodes' targets. {_WRITE_A_TASK_FILE}"
        raise UserError(f"the grader uses `{name}`, and {what} cannot be written to a file", fix)


def _aliased(original: str, name: str) -> str:
    return original if name == original else f"{original} as {name}"


def _is_numpy_scalar(value: Any) -> bool:
    return type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0 and value.dtype.kind in "biufU"


def _is_secret(text: str) -> bool:
    """Say whether the text looks like an API key, or is the value of a variable that is named like a secret."""
    if len(text) < _MIN_SECRET_LENGTH:
        return False
    if re.fullmatch(r"sk-[\w-]{20,}", text):
        return True
    return any(text == value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))


def _outer_variables(function: FunctionType) -> dict[str, object]:
    """Return the globals and closure variables that a function reads. Raises UserError if it assigns to one."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    variables = {}
    for owner, instruction in _instructions(code):
        operation = instruction.opname
        name = instruction.argval
        assigns_to_closure = operation == "STORE_DEREF" and owner is code and name in cells
        if operation == "IMPORT_NAME":
            _require_installed(name)
        elif operation == "STORE_GLOBAL" or assigns_to_closure:
            fix = "A grade must depend only on the episode and the answer."
            raise UserError(f"the grader changes `{name}`, which is defined outside it", fix)
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            variables[name] = function.__globals__[name]
        elif operation == "LOAD_GLOBAL" and not hasattr(builtins, name):
            raise _undefined(name)
    for name, cell in cells.items():
        try:
            variables[name] = cell.cell_contents
        except ValueError:
            raise _undefined(name) from None
    return variables


def _undefined(name: str) -> UserError:
    return UserError(f"the grader uses `{name}`, which is not defined", "Define it first.")


def _instructions(code: CodeType) -> Iterator[tuple[CodeType, dis.Instruction]]:
    """Yield each instruction with the code that owns it, including the inner functions and comprehensions."""
    for instruction in dis.get_instructions(code):
        yield code, instruction
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _find_definition(function: FunctionType) -> _Definition:
    """Find a function's syntax tree. This goes by its code, because a decorator's wrapper borrows another's name."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))))
    except SyntaxError:
        nodes = []
    found = [node for node in nodes if isinstance(node, _Definition) and _defines(node, code)]
    if len(found) > 1:
        raise UserError("the grader uses one of several lambdas on a line", "Define it with def.")
    if not found:
        fix = f"Define it in a file or a notebook's cell, and not at the Python prompt. {_WRITE_A_TASK_FILE}"
        raise UserError(f"the source of `{code.co_name}` cannot be found", fix)
    return found[0]


def _defines(node: _Definition, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and code.co_firstlineno == node.lineno
    first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    return code.co_name == node.name and code.co_firstlineno == first_line


def _function_source(name: str, node: _Definition, renamed: dict[str, str]) -> str:
    """Return the statements that define the function as `name`.

    `renamed` maps variables that the function uses to their different names in the module. An outer function then
    passes them in under the names that the function expects.
    """
    inner_name = "_function" if renamed else name
    if isinstance(node, ast.Lambda):
        definition = ast.parse(f"{inner_name} = {ast.unparse(node)}")
    else:
        node.name = inner_name
        node.decorator_list = []
        definition = ast.parse(ast.unparse(node))
    if not renamed:
        return ast.unparse(definition)
    outer = ast.parse(f"def {name}({', '.join(renamed)}): return {inner_name}").body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.body = [*definition.body, *outer.body]
    return f"{ast.unparse(outer)}\n\n{name} = {name}({', '.join(renamed.values())})"


def _is_installed(module: str) -> bool:
    """Say whether every process in this Python environment can import the module, whatever its working directory."""
    package = module.partition(".")[0]
    if package in ("", "__main__"):
        return False
    if package == "metaharness" or package in sys.stdlib_module_names:
        return True
    try:
        spec = find_spec(package)
    except ValueError:
        return False
    if spec is None:
        return False
    locations = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("platlib")]
    return any(Path(location).is_relative_to(library) for location in locations for library in libraries)


def _require_installed(module: str) -> None:
    if not _is_installed(module):
        fix = f"To have its functions copied, import them by name outside the grader: from {module} import ..."
        problem = f"the grader uses the module `{module}`, which is not installed"
        raise UserError(problem, f"{fix} {_WRITE_A_TASK_FILE}")


def _import_origin(value: object) -> tuple[str, str] | None:
    """Return the module and name by which an installed library's function or class is imported, if it is one."""
    if not callable(value):
        return None
    module = getattr(value, "__module__", None)
    name = getattr(value, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    parts = module.split(".")
    for length in range(1, len(parts) + 1):  # The shortest path to it is the public one.
        parent = ".".join(parts[:length])
        members = getattr(sys.modules.get(parent), "__dict__", {})
        if members.get(name) is value and _is_installed(parent):
            return parent, name
    return None
