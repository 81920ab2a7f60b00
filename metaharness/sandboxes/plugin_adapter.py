"""A third party's sandbox: it names a command that runs the guest, and the channel is that command's streams."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from metaharness.core import janitor, registry
from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError, UnavailableError, UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.trees import write_tree
from metaharness.sandboxes import base
from metaharness.sandboxes.child import spawn

_PLUGIN_SECONDS = 600  # for a plug-in to prepare a sandbox, or to clear one away


@dataclass(frozen=True)
class Launch:
    """Run Python with `arguments`, and with `environment` and a PATH as its only variables.

    `scratch` are the folders to make, empty and writable. Then each of `mounts` is to show a host's folder, read-only.
    `memory` and `processes` are the limits for the whole sandbox, and `disk` for each scratch folder.
    """

    arguments: list[str]
    environment: Mapping[str, str]
    scratch: list[str]
    mounts: Mapping[str, Path]
    network: bool
    memory: int
    disk: int
    processes: int


class Sandbox(Protocol):
    """`enforces` names what it confines, and `identity` the software inside."""

    @property
    def enforces(self) -> Collection[str]: ...

    @property
    def identity(self) -> str: ...

    def start(self, launch: Launch, /) -> AbstractAsyncContextManager[Sequence[str]]:
        """Yield the command. It has been killed, with its children, by the time that the context is left."""


class PluggedSandbox:
    width = 1

    def __init__(self, config: SandboxConfig, project: Path, emit: Listener) -> None:
        context = registry.Context(project, config.model_dump(), lambda text: emit(Notice(text)))
        self._plugin = plugin = registry.make("sandbox", config.kind, context)
        plugin.require("start", "launch")
        claimed = getattr(plugin.made, "enforces", None)
        if not isinstance(claimed, Collection) or any(name not in base.GUARANTEES for name in claimed):
            fix = f"Its author must list in `enforces` which of these it confines: {', '.join(base.GUARANTEES)}."
            raise UserError(f"{plugin.title} does not say what it enforces", fix)
        if not getattr(plugin.made, "identity", ""):
            fix = "Its author must name that in `identity`, so that scores from other software are set aside."
            raise UserError(f"{plugin.title} does not say what software it holds", fix)
        self.config, self.name, self.identity = config, config.kind, plugin.identity
        self.enforces: tuple[str, ...] = tuple(name for name in base.GUARANTEES if name in claimed)

    @asynccontextmanager
    async def start(self, launch: base.Launch) -> AsyncIterator[base.Streams]:
        async with AsyncExitStack() as stack:
            scratch = Path(stack.enter_context(janitor.scratch()))
            write_tree(launch.files(), scratch / "root")
            command = await self._command(self._described(launch, scratch / "root"), stack)
            variables = {"PATH": os.environ.get("PATH", os.defpath)}
            yield await stack.enter_async_context(spawn(command, variables, scratch))

    def _described(self, launch: base.Launch, root: Path) -> Launch:
        limits = launch.limits(self.config)
        mounts = {base.ROOT: root, f"{base.WORKSPACE}/archive": launch.archive, base.PROGRAM: launch.program}
        return Launch(
            arguments=launch.arguments(self.config),
            environment=base.environment() | ({"METAHARNESS_PROGRAM": base.PROGRAM} if launch.program else {}),
            scratch=["/tmp", *[base.WORKSPACE] * (launch.role == "workspace")],
            mounts={inside: path for inside, path in mounts.items() if path},
            network=launch.network,
            memory=limits.memory,
            disk=limits.disk,
            processes=limits.processes,
        )

    async def _command(self, launch: Launch, stack: AsyncExitStack) -> list[str]:
        try:
            context = self._plugin.made.start(launch)
            async with asyncio.timeout(_PLUGIN_SECONDS):
                command = await context.__aenter__()
        except Exception as error:  # noqa: BLE001 - a third party's fault, which must not become a harness's score
            raise UnavailableError(self._plugin.fault(error), "Check its options.") from None
        stack.push_async_callback(self._leave, context)
        if not (isinstance(command, list | tuple) and command and all(isinstance(w, str | Path) for w in command)):
            raise InfrastructureError(f"{self._plugin.title} did not yield a list of words", "Tell its author.")
        return list(map(str, command))

    async def _leave(self, context: AbstractAsyncContextManager[object]) -> None:
        """Always as if nothing had been raised, so that a plug-in cleans up, and cannot swallow our errors."""
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                await context.__aexit__(None, None, None)
        except Exception as error:  # noqa: BLE001 - as above
            raise InfrastructureError(self._plugin.fault(error), "It may have left a sandbox running.") from None
