"""Saves and restores what a harness has learned. The host stores a snapshot, and never looks inside it.

A snapshot is a compressed pickle, in base64, of three things: the harness, the attributes of its `ctx`, and the
variables of its modules and classes. Old snapshots must stay readable.
"""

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
from functools import partial
from importlib import import_module
from typing import Any

from .context import Context
from .link import RefusedError
from .wire import MAX_PAYLOAD

# Values from these modules, such as locks, pools and open files, hold nothing learned. Importing the harness makes
# them again.
_STATELESS_MODULES = ("_thread", "threading", "concurrent.", "_io", "typing", "__future__")
_SDK_CLIENTS = ("openai.OpenAI", "openai.AsyncOpenAI", "anthropic.Anthropic", "anthropic.AsyncAnthropic")
_MAX_BYTES = MAX_PAYLOAD * 3 // 4 - 1024  # In base64, it must fit in one message.
_CODE_TYPES = (type, types.ModuleType, types.BuiltinFunctionType)


def save(harness: Any, context: Context) -> str:
    """Return a snapshot. Raise `RefusedError` if the harness holds too much, or what cannot be pickled."""
    # The corpus is left out, because each build is given it anew.
    context_attributes = {name: value for name, value in vars(context).items() if name != "corpus"}
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump((harness, context_attributes, _module_and_class_variables()))
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise RefusedError(
            f"what the harness learned cannot be saved: {error}. "
            "Keep plain data on the harness, or define __getstate__ and __setstate__."
        ) from None
    compressed = zlib.compress(buffer.getvalue())
    if len(compressed) > _MAX_BYTES:
        raise RefusedError(
            f"what the harness holds after set-up compresses to {len(compressed) / 1e6:.0f} MB, and at most "
            f"{_MAX_BYTES / 1e6:.0f} MB can be saved. Keep less, such as fewer or shorter vectors."
        )
    return base64.b64encode(compressed).decode()


def load(saved: str, context: Context) -> Any:
    """Restore a snapshot into `context` and the harness's modules, and return the harness."""
    data = zlib.decompress(base64.b64decode(saved))
    harness, context_attributes, variables_by_owner = _Unpickler(data, context).load()
    vars(context).update(context_attributes)
    for module_name, class_name, variables in variables_by_owner:
        for name, value in variables.items():
            module = import_module(module_name)
            owner = getattr(module, class_name) if class_name else module
            setattr(owner, name, value)
    return harness


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        """Save `ctx` as a reference, so that a restored harness gets the new build's own."""
        return "ctx" if isinstance(value, Context) else None

    def reducer_override(self, value: Any) -> Any:
        """Save a lambda or a local function as its code, and an SDK's client as its settings.

        pickle finds a function by its name, which fails for the common `defaultdict(lambda: 0)`. A client holds locks
        and connections. A new one finds the gateway by itself.
        """
        kind: Any = type(value)
        if f"{kind.__module__}.{kind.__name__}" in _SDK_CLIENTS:
            settings = {"timeout": value.timeout, "max_retries": value.max_retries}
            return partial(kind, default_headers=dict(value._custom_headers), **settings), ()
        if isinstance(value, types.FunctionType) and "<" in value.__qualname__:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return _function, (marshal.dumps(value.__code__), value.__module__, value.__defaults__, cells)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, context: Context) -> None:
        super().__init__(io.BytesIO(data))
        self._context = context

    def persistent_load(self, name: str) -> Context:
        return self._context


def _function(code: bytes, module: str, defaults: Any, cells: list[Any]) -> types.FunctionType:
    """Rebuild a function that was saved as its code. Stored snapshots refer to this by its name and arguments."""
    closure = tuple(types.CellType(value) for value in cells)
    return types.FunctionType(marshal.loads(code), vars(import_module(module)), None, defaults, closure)


def _module_and_class_variables() -> list[tuple[str, str | None, dict[str, Any]]]:
    """Return the variables of the harness's own modules and of their classes, where a harness often keeps its memory.

    Each entry has the name of a module, the name of a class in it or None for the module itself, and the variables.
    """
    entries: list[tuple[str, str | None, dict[str, Any]]] = []
    for module_name, module in list(sys.modules.items()):
        path = getattr(module, "__file__", None) or ""
        if not path.startswith(os.environ["METAHARNESS_SOURCE"]):
            continue
        entries.append((module_name, None, _data_attributes(module)))
        for name, value in vars(module).items():
            is_own_class = isinstance(value, type) and value.__module__ == module_name
            if is_own_class and not issubclass(value, Enum):
                entries.append((module_name, name, _data_attributes(value)))
    return entries


def _data_attributes(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if _is_data(name, value)}


def _is_data(name: str, value: Any) -> bool:
    """Say whether a variable could hold something learned, unlike code and Python's own bookkeeping."""
    is_function_or_property = hasattr(type(value), "__get__")
    if isinstance(value, _CODE_TYPES) or is_function_or_property:
        return False
    if name.startswith(("__", "_abc_")):
        return False
    return not type(value).__module__.startswith(_STATELESS_MODULES)
