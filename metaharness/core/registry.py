"""The registry of kinds: the providers, sandboxes, tasks and proposers that a project file can name.

A seam is one of those four places where implementations can be swapped, and a kind is one implementation. A kind is
registered as a name and a "module:attribute". A built-in kind has that line in the `BUILT_IN` table of its seam's
package, such as `metaharness.models`. A plug-in has it in the entry-point group of the same name, and is loaded by
`plugin_loader`. Nothing is imported until a project names it.
"""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from pydantic import BaseModel

Seam = Literal["task", "model", "sandbox", "proposer"]

# For each seam, the name of both its package and its entry-point group.
GROUPS: dict[Seam, str] = {
    "task": "metaharness.tasks",
    "model": "metaharness.models",
    "sandbox": "metaharness.sandboxes",
    "proposer": "metaharness.proposers",
}
# A candidate's origin is the name of its proposer, and these origins mean that no proposer made the candidate.
_RESERVED = {("proposer", "seed"), ("proposer", "submit"), ("proposer", "trim")}


def built_in(seam: Seam) -> Mapping[str, str]:
    """Return the seam's built-in kinds, as a "module:attribute" for each name."""
    kinds: Mapping[str, str] = import_module(GROUPS[seam]).BUILT_IN
    return kinds


def installed(seam: Seam) -> dict[str, list["EntryPoint"]]:
    """Return the entry points of the seam's installed plug-ins, by name. Two packages may claim the same name."""
    from importlib.metadata import entry_points

    by_name: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUPS[seam]), key=lambda entry: (entry.name, release(entry))):
        by_name.setdefault(entry.name, []).append(entry)
    return by_name


def release(entry: "EntryPoint") -> str:
    """Return the name and version of the package that an entry point comes from."""
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def is_taken(seam: Seam, name: str) -> bool:
    """Say whether a name is built in or reserved, so that a plug-in with that name cannot be used."""
    return name in built_in(seam) or (seam, name) in _RESERVED


def choices(seam: Seam) -> list[str]:
    """Return every name that a project file can give for this seam, with the built-in kinds first."""
    plugins = [name for name in installed(seam) if not is_taken(seam, name)]
    return [*built_in(seam), *plugins]


def exists(seam: Seam, name: object) -> bool:
    """Say whether a built-in kind or an installed plug-in has this name."""
    # Listing the installed plug-ins is slow, so the built-in kinds are tried first.
    return isinstance(name, str) and (name in built_in(seam) or name in choices(seam))


def find(seam: Seam, name: str | None) -> type["BaseModel"]:
    """Return the class of a built-in kind. Any other name gets the seam's `PLUGIN` class, which loads plug-ins."""
    target = built_in(seam).get(name or "", import_module(GROUPS[seam]).PLUGIN)
    kind: type[BaseModel] = pkgutil.resolve_name(target)
    return kind
