"""No sandbox at all: an exported harness, run with its user's own Python, packages and environment."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from metaharness.core import janitor
from metaharness.core.config import SandboxConfig
from metaharness.core.trees import write_tree
from metaharness.sandboxes.base import Launch, Streams, environment
from metaharness.sandboxes.child import spawn


class Host:
    name = identity = "host"
    width = 1
    enforces: tuple[str, ...] = ("time", "output")

    def __init__(self, config: SandboxConfig) -> None:
        self.config = config

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Streams]:
        with janitor.scratch() as scratch:
            root = Path(scratch).resolve()
            write_tree(launch.files(), root)
            (root / "home").mkdir()
            variables = os.environ | environment(str(root), str(root / "home"))
            variables["PYTHONPATH"] += f":{os.environ['PYTHONPATH']}" if os.environ.get("PYTHONPATH") else ""
            variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}"
            variables["METAHARNESS_USERS_HOME"] = str(Path.home())
            async with spawn([sys.executable, *launch.arguments(self.config)], variables, root / "home") as child:
                yield child
