"""Runs a `python` task's file, as a new process would, also in one that has run it before."""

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

_NAME = "metaharness_task"
_KEPT = {"__main__", "metaharness", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Source:
    """`members` has `grade` and the rest. The contents of `files` are part of the grader, and so is `identity`.

    `hidden` are further files that no sandbox may get.
    """

    name: str
    path: Path
    members: Any
    description: str
    files: list[Path]
    hidden: list[Path] = field(default_factory=list)
    identity: str = ""


def run_task_file(path: Path) -> Source:
    """The modules beside it that it imports are part of the grader."""
    folder, before = path.resolve().parent, set(sys.modules)
    module = sys.modules[_NAME] = ModuleType(_NAME)
    module.__file__ = str(path)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    with placing_faults(path):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    imported = [file for name in set(sys.modules) - before if (file := _file_within(name, folder))]
    return Source(path.stem, path, module, inspect.getdoc(module) or "", [path, *imported])


def _file_within(name: str, folder: Path) -> Path | None:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    path = Path(file) if isinstance(file, str) else None
    return path if path and path.is_relative_to(folder) and "site-packages" not in path.parts else None


@contextmanager
def own_modules(path: Path) -> Iterator[None]:
    """For a process that outlives a command: the task imports its modules anew, and leaves none of them behind.

    One that was loaded already would be stale, or another project's, and would not be seen as a part of the grader.
    """
    folder, search_path = path.resolve().parent, list(sys.path)
    beside = {file.stem for file in folder.glob("*.py")} | {file.parent.name for file in folder.glob("*/__init__.py")}

    def loaded() -> list[str]:
        tops = {name: name.partition(".")[0] for name in list(sys.modules)}
        return [
            name for name, top in tops.items() if top not in _KEPT and (top in beside or _file_within(name, folder))
        ]

    theirs = {name: sys.modules.pop(name) for name in loaded()}
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in loaded():
            del sys.modules[name]
        sys.modules.update(theirs)
        sys.path[:] = search_path


def line_in(error: BaseException, path: Path) -> int | None:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return lines[-1] if lines else getattr(error, "lineno", None)


@contextmanager
def placing_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's own code, told with its place
        line = line_in(error, path)
        problem = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise UserError(problem, "Correct the task file.", where=f"{path}:{line}" if line else path) from None
