"""A plain child process. It contains accidents, and nothing that means harm."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from metaharness.core import janitor
from metaharness.core.config import SandboxConfig
from metaharness.core.trees import write_tree
from metaharness.sandboxes.base import Launch, Streams, environment
from metaharness.sandboxes.child import spawn
from metaharness.sandboxes.interpreter import host_interpreter

_HALF_WRITTEN = shutil.ignore_patterns(".writing-*")


class ProcessSandbox:
    name = "process"
    width = 1
    enforces: tuple[str, ...] = ("environment", "time", "output")

    def __init__(self, config: SandboxConfig, project: Path) -> None:
        self.config = config
        self._python = host_interpreter(config.packages, project)
        self.identity = self._python.identity

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Streams]:
        with janitor.scratch() as scratch:
            root = Path(scratch).resolve()
            write_tree(launch.files(), root)
            for folder in ("source", "home", "workspace"):
                (root / folder).mkdir(exist_ok=True)
            if launch.archive:
                # Nothing can be mounted here, and a link would let a stray write reach the archive.
                await asyncio.to_thread(
                    shutil.copytree, launch.archive, root / "workspace/archive", ignore=_HALF_WRITTEN
                )
            variables = environment(str(root), str(root / "home"), str(root / "workspace"))
            variables["PATH"] = self._python.search_path(str(self._python.packages))
            if launch.program:
                variables["METAHARNESS_PROGRAM"] = str(launch.program)
            if self._python.packages:
                variables["PYTHONPATH"] += f":{self._python.packages}"
            command = [str(self._python.executable), "-S", *launch.arguments(self.config)]
            async with spawn(command, variables, root / "home") as child:
                yield child
