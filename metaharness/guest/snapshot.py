"""What a harness learned, as an opaque blob. The host stores it and never looks inside."""

from __future__ import annotations

import base64
import io
import marshal
import os
import pickle
import sys
import types
import zlib
from enum import Enum
from importlib import import_module
from typing import Any

from .context import Context
from .link import RefusedError

# Locks, pools and open files hold nothing learned, and importing the module makes them again.
_REMADE = ("_thread", "threading", "concurrent.", "_io", "typing", "__future__")


def _function(code: bytes, module: str, defaults: Any, cells: list[Any]) -> types.FunctionType:
    closure = tuple(types.CellType(value) for value in cells)
    return types.FunctionType(marshal.loads(code), vars(import_module(module)), None, defaults, closure)


class _Saver(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return "ctx" if isinstance(value, Context) else None

    def reducer_override(self, value: Any) -> Any:
        # pickle finds a function by its name, which fails for the common defaultdict(lambda: 0).
        if isinstance(value, types.FunctionType) and "<" in value.__qualname__:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return _function, (marshal.dumps(value.__code__), value.__module__, value.__defaults__, cells)
        return NotImplemented


class _Loader(pickle.Unpickler):
    context: Context

    def persistent_load(self, name: str) -> Context:
        return self.context


def _is_state(name: str, value: Any) -> bool:
    code = isinstance(value, (type, types.ModuleType, types.BuiltinFunctionType)) or hasattr(type(value), "__get__")
    return not (code or name.startswith(("__", "_abc_")) or type(value).__module__.startswith(_REMADE))


def _shared_state() -> list[tuple[str, str | None, dict[str, Any]]]:
    """The variables of the harness's own modules and of their classes, where memory is often kept."""
    found: list[tuple[str, str | None, dict[str, Any]]] = []
    for name, module in list(sys.modules.items()):
        if (getattr(module, "__file__", None) or "").startswith(os.environ["METAHARNESS_SOURCE"]):
            owners: dict[str | None, Any] = {None: module}
            for key, value in vars(module).items():
                if isinstance(value, type) and value.__module__ == name and not issubclass(value, Enum):
                    owners[key] = value
            for owner_name, owner in owners.items():
                found.append((name, owner_name, {k: v for k, v in vars(owner).items() if _is_state(k, v)}))
    return found


def save(harness: Any, context: Context) -> str:
    buffer = io.BytesIO()
    fields = {name: value for name, value in vars(context).items() if name != "corpus"}  # each build is given that
    try:
        _Saver(buffer).dump((harness, fields, _shared_state()))
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise RefusedError(
            f"what the harness learned cannot be saved: {error}. "
            "Keep plain data on the harness, or define __getstate__ and __setstate__."
        ) from None
    return base64.b64encode(zlib.compress(buffer.getvalue())).decode()


def load(saved: str, context: Context) -> Any:
    loader = _Loader(io.BytesIO(zlib.decompress(base64.b64decode(saved))))
    loader.context = context
    harness, fields, shared = loader.load()
    vars(context).update(fields)
    for module, owner, state in shared:
        for name, value in state.items():
            setattr(getattr(import_module(module), owner) if owner else import_module(module), name, value)
    return harness
