"""One container per sandbox, through the Docker SDK."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException
from docker.types import LogConfig, Mount

from metaharness.core import janitor
from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError, UnavailableError
from metaharness.core.events import Listener
from metaharness.core.interrupts import in_thread, uninterrupted
from metaharness.sandboxes.attachment import Attachment, hang_up
from metaharness.sandboxes.base import GUARANTEES, PROGRAM, ROOT, WORKSPACE, Launch, Streams, environment
from metaharness.sandboxes.channel import DiedError
from metaharness.sandboxes.images import as_tar, resolve_image

_NOBODY = 65534
_ENGINE_FAULTS = (DockerException, OSError)  # the SDK's connection errors are OSErrors
_OUTAGE_SECONDS = 30
_UNREACHABLE = "the Docker engine cannot be reached"
_AFTER_OUTAGE = "Nothing was scored against it. Run the same command again when it is back."


class _EngineDownError(UnavailableError):
    """The engine does not answer at all."""


class DockerSandbox:
    name = "docker"
    width = 1
    enforces: tuple[str, ...] = GUARANTEES

    def __init__(self, config: SandboxConfig, project: Path, emit: Listener) -> None:
        self.config = config
        self._waiting = asyncio.Lock()
        try:
            self._client = docker.from_env(max_pool_size=64)
            engine = self._client.info()
            self.identity = resolve_image(self._client, config, project, emit)
            own = self._client.images.get(self.identity).attrs["Config"].get("Env") or []
        except _ENGINE_FAULTS as error:
            fix = "Start Docker, or choose another `kind` under [sandbox]."
            raise InfrastructureError(_UNREACHABLE, fix) from error
        self._environment = environment()
        for name, _, value in (variable.partition("=") for variable in own):
            if name == "PYTHONPATH":
                self._environment[name] += f":{value}"
        # Rootless engines without delegated cgroups accept these limits and then ignore them.
        ignored = {"memory": not engine.get("MemoryLimit"), "processes": not engine.get("PidsLimit")}
        self.enforces = tuple(name for name in GUARANTEES if not ignored.get(name))

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Streams]:
        container, attached = await self._patiently(launch)
        attachment = Attachment(attached)
        try:
            await attachment.open()
            yield attachment
        except DiedError:
            await self._check_engine()
            raise
        finally:
            attachment.close()
            await uninterrupted(in_thread(partial(self._remove, container)))

    async def _check_engine(self) -> None:
        """A sandbox that went down with the engine is no harness's fault."""
        try:
            await in_thread(self._client.ping)
        except _ENGINE_FAULTS as error:
            raise _EngineDownError(_UNREACHABLE, "Start Docker.") from error

    async def _patiently(self, launch: Launch) -> tuple[str, Any]:
        """An engine that is restarting is waited for, by one start at a time."""
        with suppress(_EngineDownError):
            return await self._launch(launch)
        deadline, pause = time.monotonic() + _OUTAGE_SECONDS, 0.25
        async with self._waiting:
            while True:
                try:
                    return await self._launch(launch)
                except _EngineDownError as error:
                    if time.monotonic() > deadline:
                        raise InfrastructureError(error.problem, _AFTER_OUTAGE) from error
                await asyncio.sleep(pause := min(2 * pause, 4))

    async def _launch(self, launch: Launch) -> tuple[str, Any]:
        starting = in_thread(partial(self._run, launch))
        try:
            return await uninterrupted(starting)
        except asyncio.CancelledError:  # the container was made all the same, and must not be left behind
            if starting.exception() is None:
                container, attached = starting.result()
                hang_up(attached)
                await uninterrupted(in_thread(partial(self._remove, container)))
            raise

    def _run(self, launch: Launch) -> tuple[str, Any]:
        api, container, attached = self._client.api, None, None
        try:
            container = self._create(launch)
            # Copied into a volume rather than mounted, so that the engine need not share our filesystem.
            api.put_archive(container, ROOT, as_tar(launch.files()))
            attached = api.attach_socket(container, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            api.start(container)
            return container, attached
        except _ENGINE_FAULTS as error:
            hang_up(attached)
            if container:
                self._remove(container)
            if not isinstance(error, APIError) or error.status_code in (502, 503, 504):
                raise _EngineDownError(_UNREACHABLE, "Start Docker.") from error
            fix = "Check the Docker engine. The image needs python3, version 3.9 or later, on its PATH."
            reason = getattr(error, "explanation", None) or error
            raise UnavailableError(f"Docker could not start a container: {reason}", fix) from error

    def _create(self, launch: Launch) -> str:
        config, api = launch.limits(self.config), self._client.api
        # By owner, not by mode: runc gives a tmpfs the mode of the folder that it covers.
        scratch = f"rw,exec,nosuid,nodev,uid={_NOBODY},gid={_NOBODY},size={config.disk}"
        mounts = [Mount(ROOT, None, type="volume")]
        if launch.archive:
            mounts.append(Mount(f"{WORKSPACE}/archive", str(launch.archive), type="bind", read_only=True))
        if launch.program:
            mounts.append(Mount(PROGRAM, str(launch.program), type="bind", read_only=True))
        limits = api.create_host_config(
            network_mode=f"container:{launch.beside}" if launch.beside else "bridge" if launch.network else "none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=config.memory,
            memswap_limit=config.memory,
            pids_limit=config.processes,
            shm_size=config.disk,
            tmpfs=dict.fromkeys(["/tmp", *([WORKSPACE] if launch.role == "workspace" else [])], scratch),
            mounts=mounts,
            log_config=LogConfig(type="none"),
            init=False,
            # If we are killed, the supervisor sees its input close and exits, and the engine clears up.
            auto_remove=True,
        )
        created = api.create_container(
            self.identity,
            entrypoint=["python3"],
            command=launch.arguments(config, rlimits={"RLIMIT_DATA": self.config.memory}),
            environment=self._environment | ({"METAHARNESS_PROGRAM": PROGRAM} if launch.program else {}),
            user=f"{_NOBODY}:{_NOBODY}",
            working_dir="/",
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            labels={"metaharness.pid": str(os.getpid()), **janitor.label()},
            host_config=limits,
            use_config_proxy=False,
        )
        return str(created["Id"])

    def _remove(self, container: str) -> None:
        with suppress(*_ENGINE_FAULTS):  # it may be removing itself already
            self._client.api.remove_container(container, force=True, v=True)
