"""Improves the code around a fixed language model, and proves the gain on held-out episodes.

The public Python surface is what `__all__` names. Every submodule is internal.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metaharness.records import Episode

__all__ = ["Episode"]


def __getattr__(name: str) -> object:
    # Lazy, so that `metaharness --help` does not wait for pydantic.
    if name == "Episode":
        from metaharness.records import Episode

        return Episode
    raise AttributeError(f"module 'metaharness' has no attribute {name!r}")
