"""A task's own container. The harness may change all of it, so it is handled from outside wherever that matters."""

import asyncio
import io
import os
import socket
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import DriverConfig, LogConfig, Mount, Ulimit
from docker.utils.socket import STDOUT, SocketError, frames_iter

from metaharness.core import janitor
from metaharness.core.errors import UnavailableError
from metaharness.core.interrupts import in_thread, uninterrupted
from metaharness.guest.program import Printed
from metaharness.sandboxes.attachment import hang_up, raw_socket
from metaharness.sandboxes.channel import DiedError

T = TypeVar("T")
# It ends when its input closes, so a world stops with a killed search even if the janitor is killed too.
_IDLE = ["sh", "-c", "while read -r line; do :; done"]
# The engine cannot kill what it has started in a container, so each command first says its process id.
_ANNOUNCED = ["sh", "-c", 'echo $$ >&2; exec "$@"', "sh"]
_SHELL = ["sh", "-c", 'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"', "sh"]
_OWN_START = 'read -r line < /proc/$$/stat; set -- ${line##*) }; echo "${20}"'
_HOSTS = "/etc/hosts"
_LARGEST_READ = 1024**2
_ENGINE_SECONDS = 600  # for one operation; the SDK sets no limit on reading a stream, or on waiting for a container
# The engine's own list, and a folder that root could fill under version 1 of control groups.
_READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", "/sys/fs/cgroup"]


@dataclass(frozen=True)
class Disk:
    """The one folder that can be written. It is in memory, so its size holds on any storage driver."""

    path: str
    size: int
    entries: int


@dataclass(frozen=True)
class WorldSpec:
    image: str
    memory: int
    processes: int
    cpus: float | None = None
    workdir: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    network: bool = False
    disk: Disk | None = None


@dataclass(frozen=True)
class Ran:
    """`status` is None if the command was killed at its time limit."""

    status: int | None
    out: Printed
    err: Printed


def shell(line: str) -> list[str]:
    return [*_SHELL, line]


class World:
    def __init__(self, client: docker.DockerClient, spec: WorldSpec) -> None:
        self._api: Any = client.api
        self._spec = spec
        self._attached: Any = None
        self._starting: asyncio.Future[None] | None = None
        self._has_entry_point = False
        self._began = ""
        self.container = ""
        self.search_path: list[str] = []

    @contextmanager
    def _engine(self, *, changed: bool = True) -> Iterator[None]:
        """An engine that answers with an error about a world which a harness has `changed` is not at fault."""
        try:
            yield
        except (DockerException, OSError) as error:
            reason = getattr(error, "explanation", None) or error
            if changed and isinstance(error, APIError):
                raise DiedError(f"the world's container no longer works: {reason}") from error
            raise UnavailableError(f"Docker could not run a world: {reason}", "Check the Docker engine.") from error

    async def _call(self, work: Callable[[], T]) -> T:
        with self._engine():
            try:
                async with asyncio.timeout(_ENGINE_SECONDS):
                    return await in_thread(work)
            except TimeoutError:
                raise TimeoutError("the engine stopped answering") from None

    async def start(self, *archives: tuple[str | None, bytes]) -> None:
        """Each tar is unpacked first, at its path or else in the working folder."""
        self._starting = in_thread(lambda: self._start(archives))
        with self._engine(changed=False):
            await asyncio.shield(self._starting)

    def _start(self, archives: tuple[tuple[str | None, bytes], ...]) -> None:
        api, spec = self._api, self._spec
        limits = api.create_host_config(
            network_mode="bridge" if spec.network else "none",
            cap_drop=["NET_RAW", "MKNOD"],
            mem_limit=spec.memory,
            memswap_limit=spec.memory,
            pids_limit=spec.processes,
            cpu_period=100_000,
            cpu_quota=round(spec.cpus * 100_000) if spec.cpus else None,
            log_config=LogConfig(type="none"),
            **(self._only(spec.disk) if spec.disk else {}),
        )
        if spec.disk:
            limits["ReadonlyPaths"] = _READ_ONLY
        self.container = api.create_container(
            spec.image,
            command=_IDLE,
            environment=spec.variables,
            working_dir=spec.workdir,
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            labels={"metaharness.pid": str(os.getpid()), **janitor.label()},
            host_config=limits,
            use_config_proxy=False,
        )["Id"]
        config = api.inspect_container(self.container)["Config"]
        self._has_entry_point = bool(config.get("Entrypoint"))
        paths = [variable[5:] for variable in config["Env"] or [] if variable.startswith("PATH=")]
        self.search_path = ":".join([*paths, "/usr/local/bin:/usr/bin:/bin"]).split(":")
        self._attach()
        api.start(self.container)
        for path, archive in archives:
            api.put_archive(self.container, path or config["WorkingDir"] or "/", archive)

    def _only(self, disk: Disk) -> dict[str, Any]:
        """A volume, as the engine cannot copy from or to a plain tmpfs. Root could write to the usual /dev."""
        options = f"size={disk.size},nr_inodes={disk.entries},mode=755,noatime,nosuid,nodev"
        driver = DriverConfig("local", {"type": "tmpfs", "device": "tmpfs", "o": options})
        volumes = self._api.inspect_image(self._spec.image)["Config"].get("Volumes") or {}
        return {
            "read_only": True,
            "mounts": [Mount(disk.path, None, type="volume", no_copy=True, driver_config=driver)],
            "tmpfs": {"/dev": "ro,dev,mode=755"} | {path: "ro" for path in volumes if path != disk.path},
            "ipc_mode": "none",
            "security_opt": ["no-new-privileges"],
            "ulimits": [Ulimit(name="core", soft=0, hard=0)],
        }

    def _attach(self) -> None:
        former = self._attached
        self._attached = self._api.attach_socket(self.container, params={"stdin": 1, "stream": 1})
        hang_up(former)

    async def remove(self) -> None:
        """Removes the container, also when its start or this call is cancelled."""
        try:
            if self._starting:
                with suppress(DockerException, OSError):  # `start` has reported it
                    await uninterrupted(self._starting)
        finally:
            await uninterrupted(in_thread(self._remove))

    def _remove(self) -> None:
        if self.container:
            with suppress(DockerException, OSError):
                self._api.remove_container(self.container, force=True, v=True)
        hang_up(self._attached)
        self._attached = None

    async def hand_over(self) -> None:
        """From now on, a new process is the harness's, unless one of the world's own services starts it."""
        if self._has_entry_point:
            ran = await self.run(["sh", "-c", _OWN_START], timeout=60, keep=100)
            self._began = ran.out.text.strip()

    async def take_back(self) -> None:
        """Ends every process of the harness's. The files stay."""
        if self._has_entry_point:  # a restart would run it again, on the harness's work and as the harness left it
            await self._call(self._sweep)
            return
        hosts = await self.read(_HOSTS)
        await self._call(lambda: self._api.restart(self.container, timeout=0))
        await self._call(self._attach)
        if hosts and hosts != await self.read(_HOSTS):  # the engine writes this file anew at each start
            restore = f'while IFS= read -r line; do printf "%s\\n" "$line"; done > {_HOSTS}'
            await self.run(["sh", "-c", restore], timeout=60, keep=0, user="0", stdin=hosts.decode(errors="replace"))

    def _sweep(self) -> None:
        api, script = self._api, Path(__file__).with_name("sweep.sh").read_text()
        beside = api.create_host_config(network_mode="none", pid_mode=f"container:{self.container}", read_only=True)
        options = {"user": "0", "labels": janitor.label(), "host_config": beside, "use_config_proxy": False}
        sweeper = api.create_container(
            self._spec.image, [script, "sh", self._began], entrypoint=["sh", "-c"], **options
        )
        try:
            api.pause(self.container)  # so that no process can fork its way out of sight
            api.start(sweeper)
            if api.wait(sweeper, timeout=_ENGINE_SECONDS)["StatusCode"]:
                raise DiedError("the harness's processes could not be ended")
            api.unpause(self.container)
        finally:
            api.remove_container(sweeper, force=True, v=True)

    async def connect(self) -> None:
        """Give a world that started with no network the engine's default one."""

        def connect() -> None:
            self._api.disconnect_container_from_network(self.container, "none")
            self._api.connect_container_to_network(self.container, "bridge")

        with self._engine(changed=False):
            await in_thread(connect)

    async def put(self, archive: bytes, path: str = "/") -> None:
        await self._call(lambda: self._api.put_archive(self.container, path, archive))

    async def get(self, path: str, limit: int) -> bytes | None:
        """A folder's content as a tar, or None if that is larger than `limit`."""

        def get() -> bytes | None:
            archive = bytearray()
            with closing(self._api.get_archive(self.container, f"{path}/.")[0]) as chunks:
                for chunk in chunks:
                    archive += chunk
                    if len(archive) > limit:
                        return None
            # A world that has stopped has lost what was in memory, and the engine then copies an empty folder.
            if not self._api.inspect_container(self.container)["State"]["Running"]:
                raise DiedError("the world's container has stopped")
            return bytes(archive)

        return await self._call(get)

    async def changes(self) -> dict[str, str]:
        """Each path that differs from the image, as `modified`, `added` or `deleted`."""
        found = await self._call(lambda: self._api.diff(self.container)) or []
        return {change["Path"]: ("modified", "added", "deleted")[change["Kind"]] for change in found}

    async def read(self, path: str) -> bytes | None:
        """A small plain file's content. It is empty for anything else, and None if there is nothing."""

        def read() -> bytes | None:
            try:
                chunks, facts = self._api.get_archive(self.container, path, chunk_size=_LARGEST_READ)
            except NotFound:
                self._api.inspect_container(self.container)  # raises if it is the container that is gone
                return None
            if facts["size"] > _LARGEST_READ or facts["mode"] >> 24:  # Go keeps a file's type in the high bits
                chunks.close()
                return b""
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                member = archive.next()
                file = archive.extractfile(member) if member and member.isfile() else None
                return file.read() if file else b""

        return await self._call(read)

    async def run(
        self,
        command: list[str],
        *,
        timeout: float | None,
        keep: int,
        user: str = "",
        stdin: str = "",
        variables: dict[str, str] | None = None,
    ) -> Ran:
        out, err, pid = Printed(keep), Printed(keep), bytearray()

        def begin() -> tuple[str, Any]:
            options = {"user": user, "environment": variables, "stdin": bool(stdin)}
            identifier = self._api.exec_create(self.container, [*_ANNOUNCED, *command], **options)["Id"]
            return identifier, self._api.exec_start(identifier, socket=True)

        def listen() -> int:
            with suppress(OSError, SocketError, ValueError):
                for stream, data in frames_iter(attached, tty=False):  # type: ignore[no-untyped-call]
                    if stream != STDOUT and not pid.endswith(b"\n") and len(pid) < 20:
                        line, newline, data = data.partition(b"\n")
                        pid.extend(line + newline)
                    (out if stream == STDOUT else err).add(data)
            return self._status(identifier, abandoned)

        identifier, attached = await self._call(begin)
        abandoned = threading.Event()
        raw_socket(attached).settimeout(None)
        if stdin:
            threading.Thread(target=_feed, args=(attached, stdin.encode(errors="replace")), daemon=True).start()
        try:
            async with asyncio.timeout(timeout):  # without one, the episode's clock limits the command
                with self._engine():
                    return Ran(await in_thread(listen), out, err)
        except TimeoutError:
            if pid.strip().isdigit():
                kill = ["sh", "-c", f"kill -9 -{int(pid)} || kill -9 {int(pid)}"]
                await self._call(
                    lambda: self._api.exec_start(self._api.exec_create(self.container, kill, user="0"), True)
                )
            return Ran(None, out, err)
        finally:
            abandoned.set()
            hang_up(attached)

    def _status(self, identifier: str, abandoned: threading.Event) -> int:
        while (state := self._api.exec_inspect(identifier))["Running"] and not abandoned.wait(0.02):
            pass
        return int(state["ExitCode"] or 0)


def _feed(attached: Any, data: bytes) -> None:
    with suppress(OSError):
        raw_socket(attached).sendall(data)
        raw_socket(attached).shutdown(socket.SHUT_WR)
