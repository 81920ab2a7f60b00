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
from importlib import import_module
from typing import Any

from .context import Context
from .link import RefusedError

_DATA = (list, dict, set, tuple, str, bytes, int, float)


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


def _module_data() -> dict[str, dict[str, Any]]:
    """The plain global variables of the harness's own modules, where memory is often kept."""
    source = os.environ["METAHARNESS_SOURCE"]
    return {
        name: {key: value for key, value in vars(module).items() if key[:2] != "__" and isinstance(value, _DATA)}
        for name, module in list(sys.modules.items())
        if (getattr(module, "__file__", None) or "").startswith(source)
    }


def save(harness: Any, context: Context) -> str:
    buffer = io.BytesIO()
    try:
        _Saver(buffer).dump((harness, vars(context), _module_data()))
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise RefusedError(
            f"what the harness learned cannot be saved: {error}. "
            "Keep plain data on the harness, or define __getstate__ and __setstate__."
        ) from None
    return base64.b64encode(zlib.compress(buffer.getvalue())).decode()


def load(saved: str, context: Context) -> Any:
    loader = _Loader(io.BytesIO(zlib.decompress(base64.b64decode(saved))))
    loader.context = context
    harness, fields, modules = loader.load()
    vars(context).update(fields)
    for name, data in modules.items():
        vars(import_module(name)).update(data)
    return harness
