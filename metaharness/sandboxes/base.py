"""The sandbox seam: start the guest somewhere, and hand back its standard streams."""

import asyncio
import json
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from metaharness.core.config import SandboxConfig
from metaharness.core.errors import UnavailableError
from metaharness.core.resources import PACKAGE
from metaharness.core.trees import File, Tree

ROOT = "/metaharness"
WORKSPACE = "/workspace"
PROGRAM = "/metaharness-program"
GUEST = "_metaharness_guest"  # a name that no module of a harness is likely to have
GUARANTEES = ("environment", "time", "output", "network", "files", "user", "source", "memory", "processes", "disk")


@dataclass(frozen=True)
class Launch:
    """`archive` and `program` are mounted read-only in a workspace. `jobs` is how many may run at once.

    `beside` is a Docker container whose network the sandbox shares. `network` gives it a way out.
    """

    role: Literal["harness", "command", "grader", "workspace"]
    source: Tree = field(default_factory=dict)
    archive: Path | None = None
    jobs: int = 1
    program: Path | None = None
    beside: str | None = None
    network: bool = False

    def files(self) -> Tree:
        """All that goes under the sandbox's read-only root."""
        guest = {f"lib/{GUEST}/{path.name}": File(path.read_bytes()) for path in PACKAGE.glob("guest/*.py")}
        return guest | {f"source/{name}": file for name, file in self.source.items()}

    def arguments(self, config: SandboxConfig, **confinement: object) -> list[str]:
        """What follows `python3` on the guest's command line."""
        settings = {"role": self.role, "output": config.output, "processes": config.processes, **confinement}
        return ["-B", "-s", "-u", "-m", GUEST, json.dumps(settings)]

    def limits(self, config: SandboxConfig) -> SandboxConfig:
        """Commands share no memory as forks do, so each that may run at once has the limits to itself.

        The supervisor, the worker, and each job's own process and listener are not the harness's to pay for.
        """
        share = self.jobs if self.role == "command" else 1
        scaled = {name: getattr(config, name) * share for name in ("memory", "disk", "processes")}
        return config.model_copy(update=scaled | {"processes": scaled["processes"] + 2 * self.jobs + 2})


def environment(root: str = ROOT, home: str = "/tmp", workspace: str = WORKSPACE) -> dict[str, str]:
    return {
        "HOME": home,
        "TMPDIR": home,
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": f"{root}/lib",
        "METAHARNESS_SOURCE": f"{root}/source",
        "METAHARNESS_WORKSPACE": workspace,
        # Numeric libraries' thread pools do not survive a fork.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


class Streams(Protocol):
    reader: asyncio.StreamReader

    def write(self, data: bytes) -> None: ...

    def last_words(self) -> str:
        """What is known of why the sandbox ended."""


class LostError(UnavailableError):
    """The machine that a sandbox ran on is gone. Another may take its work."""


@runtime_checkable
class Distant(Protocol):
    """Streams from another machine, whose loss looks at first like a harness that dies or hangs."""

    async def confirm(self) -> None:
        """Raises LostError unless that machine still answers."""


class Sandbox(Protocol):
    """`identity` names the software inside. `enforces` is the part of GUARANTEES that holds."""

    name: str
    identity: str
    enforces: tuple[str, ...]
    config: SandboxConfig

    @property
    def width(self) -> int:
        """How many shared sandboxes are of use to one harness: one for each machine."""

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Streams]:
        """Leaving the context ends every process in the sandbox."""
