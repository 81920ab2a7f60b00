"""Runs a `python` task's file as a new process would, even in a process that has run it before."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from metaharness.core.errors import UserError

_MODULE_NAME = "metaharness_task"
_NEVER_UNLOADED = {"__main__", "metaharness", *sys.stdlib_module_names}


@dataclass(frozen=True)
class TaskCode:
    """The user's code for a task, from a task file or a plug-in.

    `namespace` is the module or the object that has `grade`, and perhaps `episodes`, `World` and `INPUT`. Errors in it
    are reported against `path`. The contents of `hashed_files` are a part of the grader's identity, and so is
    `identity`. No sandbox may get `hashed_files` or `private_files`.
    """

    name: str
    path: Path
    namespace: Any
    description: str
    hashed_files: list[Path]
    private_files: list[Path] = field(default_factory=list)
    identity: str = ""

    @property
    def has_world(self) -> bool:
        return inspect.isclass(getattr(self.namespace, "World", None))


def run_task_file(path: Path) -> TaskCode:
    """Run a task file. The modules that it imports from its own folder count as a part of the grader."""
    folder = path.resolve().parent
    loaded_before = set(sys.modules)
    module = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[_MODULE_NAME] = module
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    with reporting_errors_in(path):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))

    files = [path]
    for name in set(sys.modules) - loaded_before:
        if file := _module_file_within(name, folder):
            files.append(file)
    return TaskCode(path.stem, path, module, inspect.getdoc(module) or "", files)


def _module_file_within(name: str, folder: Path) -> Path | None:
    """Return a loaded module's file if it is in `folder`, and is not a part of an installed package."""
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not isinstance(file, str):
        return None
    path = Path(file)
    if path.is_relative_to(folder) and "site-packages" not in path.parts:
        return path
    return None


@contextmanager
def fresh_imports(task_file: Path) -> Iterator[None]:
    """Make a task file import the modules beside it anew, and leave none of them loaded afterwards.

    This is for a process that outlives a command, such as a notebook. A module that was loaded already could be stale
    or belong to another project, and would not be counted as a part of the grader.
    """
    folder = task_file.resolve().parent
    local_names = {file.stem for file in folder.glob("*.py")}
    local_names |= {file.parent.name for file in folder.glob("*/__init__.py")}

    def unload_local_modules() -> dict[str, ModuleType]:
        unloaded = {}
        for name in list(sys.modules):
            package = name.partition(".")[0]
            if package not in _NEVER_UNLOADED and (package in local_names or _module_file_within(name, folder)):
                unloaded[name] = sys.modules.pop(name)
        return unloaded

    original_path = list(sys.path)
    original_modules = unload_local_modules()
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        unload_local_modules()
        sys.modules.update(original_modules)
        sys.path[:] = original_path


def error_line(error: BaseException, path: Path) -> int | None:
    """Return the last line of this file that an error passed through, or the line of a syntax error."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return lines[-1] if lines else getattr(error, "lineno", None)


@contextmanager
def reporting_errors_in(path: Path) -> Iterator[None]:
    """Turn whatever the user's code raises into a UserError that names the file and the line."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 - The user's code may raise anything.
        line = error_line(error, path)
        problem = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise UserError(problem, "Correct the task file.", where=f"{path}:{line}" if line else path) from None
