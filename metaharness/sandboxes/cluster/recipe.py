"""All that a worker is told, so that it can start the driver's sandbox without the driver's files."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from metaharness.core.config import SandboxConfig
from metaharness.core.records import digest
from metaharness.core.resources import PACKAGE
from metaharness.core.trees import File, Tree
from metaharness.sandboxes.base import Sandbox
from metaharness.sandboxes.interpreter import local_wheel


def code_digest() -> str:
    """Not the version number, which two checkouts can share."""
    names = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
    ours = [name for name in names if name.parts[0] != "bundled"]
    return digest([(str(name), hashlib.sha256((PACKAGE / name).read_bytes()).hexdigest()) for name in ours])


@dataclass(frozen=True)
class Recipe:
    """`private` is for a worker that has those paths after all, as the driver's own node does."""

    config: SandboxConfig
    wheels: Tree
    private: list[Path]
    identity: str
    enforces: tuple[str, ...]

    @classmethod
    def of(cls, local: Sandbox, project: Path, private: Collection[Path]) -> Self:
        wheels: Tree = {}
        packages = []
        # Two builds of an image are never the same, so that is copied whole, with its packages.
        image = local.identity if local.name == "docker" else None
        for package in [] if image else local.config.packages:
            if wheel := local_wheel(package, project):
                wheels[wheel.name] = File(wheel.read_bytes())
            packages.append(wheel.name if wheel else package)
        # Never `auto`, which could settle for less on a worker than it did here.
        settled = {"kind": local.name, "image": image, "dockerfile": None, "packages": packages}
        return cls(local.config.model_copy(update=settled), wheels, [project, *private], local.identity, local.enforces)

    def difference(self, sandbox: Sandbox) -> str | None:
        if sandbox.identity != self.identity:
            return f"its sandbox has {sandbox.identity}, and this machine's has {self.identity}"
        lacking = [name for name in self.enforces if name not in sandbox.enforces]
        return f"its sandbox does not confine {', '.join(lacking)}" if lacking else None
