"""Where untrusted code runs: docker, bubblewrap, process or a plug-in."""

from collections.abc import Collection
from pathlib import Path

from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError
from metaharness.core.events import Listener, Notice
from metaharness.core.interrupts import in_thread
from metaharness.sandboxes.base import Launch, Sandbox
from metaharness.sandboxes.channel import connect

BUILT_IN = {
    "auto": "metaharness.core.config.sandbox:SandboxConfig",
    "docker": "metaharness.core.config.sandbox:SandboxConfig",
    "bubblewrap": "metaharness.core.config.sandbox:SandboxConfig",
    "process": "metaharness.core.config.sandbox:SandboxConfig",
}
PLUGIN = "metaharness.core.config.sandbox:SandboxConfig"


async def open_sandbox(config: SandboxConfig, project: Path, private: Collection[Path], emit: Listener) -> Sandbox:
    """The sandbox that the project names or, for `auto`, the best one that works here."""
    if config.kind != "auto" or config.image or config.dockerfile:
        return await _open("docker" if config.kind == "auto" else config.kind, config, project, private, emit)
    reasons = []
    for kind in ("docker", "bubblewrap"):
        try:
            sandbox = await _open(kind, config, project, private, emit)
        except InfrastructureError as error:
            reasons.append(error.problem)
        else:
            if reasons:
                emit(Notice(f"Using bubblewrap, because {reasons[0]}."))
            return sandbox
    emit(Notice(f"Harnesses will run as plain processes, with no isolation: {'; '.join(reasons)}."))
    return await _open("process", config, project, private, emit)


async def _open(kind: str, config: SandboxConfig, project: Path, private: Collection[Path], emit: Listener) -> Sandbox:
    sandbox: Sandbox
    if kind == "docker":
        from metaharness.sandboxes.docker import DockerSandbox

        sandbox = await in_thread(lambda: DockerSandbox(config, project, emit))
    elif kind == "bubblewrap":
        from metaharness.sandboxes.bubblewrap import BubblewrapSandbox

        sandbox = await in_thread(lambda: BubblewrapSandbox(config, project, private))
    elif kind != "process":
        from metaharness.sandboxes.plugin_adapter import PluggedSandbox

        sandbox = await in_thread(lambda: PluggedSandbox(config, project, emit))
    else:
        from metaharness.sandboxes.process import ProcessSandbox

        sandbox = await in_thread(lambda: ProcessSandbox(config, project))
    async with connect(sandbox, Launch("harness")):
        return sandbox
