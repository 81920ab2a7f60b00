"""Improves the code around a fixed language model, and proves the gain on held-out episodes.

The public Python surface is what `__all__` names, and `metaharness.plugins`. Every other submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metaharness.core.errors import MetaharnessError
    from metaharness.core.playback import Playback
    from metaharness.core.records import Episode
    from metaharness.exchange.loading import load
    from metaharness.project.project import Outcome, Project
    from metaharness.sandboxes.container import Container

__all__ = ["Container", "Episode", "MetaharnessError", "Outcome", "Playback", "Project", "load"]
_HOMES = {
    "Container": "sandboxes.container",
    "Episode": "core.records",
    "MetaharnessError": "core.errors",
    "Outcome": "project.project",
    "Playback": "core.playback",
    "Project": "project.project",
    "load": "exchange.loading",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    # Lazy, so that `metaharness --help` does not wait for pydantic.
    if name not in _HOMES:
        raise AttributeError(f"module 'metaharness' has no attribute {name!r}")
    return getattr(import_module(f"metaharness.{_HOMES[name]}"), name)
